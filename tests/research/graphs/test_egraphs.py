import itertools
import json
import random
from xml.etree import ElementTree

import pytest
from egglog import bindings

import algsimp
from algsimp import AlgsimpError, research
from algsimp.ir.node import constant
from algsimp.rewrite.egraph.choices import Choice, Choices
from algsimp.rewrite.egraph.extract import reachable


@pytest.fixture(scope="module")
def graph():
    return research.egraph(
        algsimp.simplify("log(exp(a) * exp(b)) * 1e-7, sin(a - b) < c * 1e300", rules="logexp")
    )


def test_the_egg_program_runs_and_finds_the_answer(graph):
    engine = bindings.EGraph()
    outputs = [
        out for line in graph.to_egg().splitlines() for out in engine.run_program(*engine.parse_program(line))
    ]
    assert "(Add " in str(outputs[-2]) and "Exp" not in str(outputs[-2])


def test_the_json_is_closed_and_priced(graph):
    data = json.loads(json.dumps(graph.to_json()))
    nodes = data["nodes"]
    assert all(child in nodes for node in nodes.values() for child in node["children"])
    assert set(data["root_eclasses"]) <= {node["eclass"] for node in nodes.values()}
    (add,) = (node for node in nodes.values() if node["op"] == "add")
    (log,) = (node for node in nodes.values() if (node["op"], node["eclass"]) == ("log", add["eclass"]))
    assert log["cost"] > add["cost"] > 0


def test_pictures_show_every_e_node(graph, tmp_path):
    graph.save(tmp_path / "g.svg")
    labels = [text.text for text in ElementTree.parse(tmp_path / "g.svg").findall(".//{*}text")]
    assert sorted(labels) == sorted(node["op"] for node in graph.to_json()["nodes"].values())
    assert graph.to_dot().count("label=") == len(labels)
    with pytest.raises(AlgsimpError, match="cannot tell the format"):
        graph.save(tmp_path / "g.bmp")


def random_choices(seed):
    """Each class's first choice reads only earlier classes; the others may close cycles."""
    generator, choices = random.Random(seed), Choices(roots=[5, 6])
    for owner in range(7):
        pools = [range(owner), *[[k for k in range(7) if k != owner]] * 2]
        members = [
            Choice(
                "op",
                tuple(generator.sample(pool, min(len(pool), generator.randint(1, 2)))),
                generator.randint(0, 9),
                constant(0),
                owner,
            )
            for pool in pools
        ]
        choices.classes.append(members)
        choices.start[owner] = members[0]
    return choices


def is_acyclic(choices, selection):
    return all(
        k not in reachable(selection, selection[k].children) for k in reachable(selection, choices.roots)
    )


@pytest.mark.parametrize("seed", range(25))
def test_the_ilp_matches_brute_force(seed):
    choices = random_choices(seed)
    every = sorted(
        (dict(enumerate(picks)) for picks in itertools.product(*choices.classes)),
        key=lambda s: research.dag_cost(choices, s),
    )
    best = next(selection for selection in every if is_acyclic(choices, selection))
    found = [extractor(choices) for extractor in (research.ilp, research.greedy, research.tree)]
    assert all(is_acyclic(choices, selection) for selection in found)
    exact, greedy, tree = (research.dag_cost(choices, selection) for selection in found)
    assert research.dag_cost(choices, best) == exact <= greedy <= tree


@pytest.mark.parametrize("extractor", [research.tree, research.greedy, research.ilp])
def test_simplify_takes_an_extractor(extractor):
    assert str(algsimp.simplify("log(exp(a) * exp(b))", rules="logexp", extractor=extractor)) in (
        "a + b",
        "b + a",
    )


def test_an_extractor_must_be_a_function():
    with pytest.raises(AlgsimpError, match="extractor must be a function"):
        algsimp.simplify("x", extractor="ilp")
