import ast
from unittest import mock

from algsimp.kernel.runtime import pool, subset


def test_a_parse_that_another_thread_disturbs_is_made_again():
    clash = SystemError("AST constructor recursion depth mismatch")
    with mock.patch.object(ast, "parse", wraps=ast.parse, side_effect=[clash, clash, mock.DEFAULT]):
        definitions = subset._definitions.__wrapped__(pool.__name__)
    assert definitions.keys() == subset._definitions(pool.__name__).keys() != set()
