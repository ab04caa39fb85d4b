"""Random tensor programs: products, sums, diagonals, slices and joins, with shared parts."""

from __future__ import annotations

from collections.abc import Callable
from random import Random

from algsimp.ir import shapes
from algsimp.ir.program import Spec
from algsimp.ir.shapes import Dim, Shape
from algsimp.testing.generate import Example

_DTYPES = (*("float64", "float32") * 5, "int64", "int16", "uint8", "complex128", "float16")
_EXTENTS: tuple[Dim, ...] = (2, 3, 4, 6, 6, 12, 12, 24, 36, "N", "M", 1, 1)
_LONG_EXTENTS = (1500, 2048, 5003)
"""Past the length at which a sum is added in blocks."""
_RANGES = (None, None, (0.5, 2), (-1, 1), (0, 1), (100, 101))
_MOST_ELEMENTS = 20_000
"""In one array, so that a program takes milliseconds to check."""
_NAMED_LENGTH = 67
"""The most that a test gives a named extent."""
_LETTERS = "ijklmn"
_WITH_COMMON_FORMS = 0.08
"""The share of programs that also draw grids and statistics. The choice takes nothing from the stream."""


def random_tensor_program(random: Random, depth: int = 4) -> Example:
    """A program whose inputs share one dtype. Its extents may be named, 1 or 0."""
    writer = _Writer(random)
    results = [writer.value(writer.shape(), depth, is_fresh=True) for _ in range(random.choice((1, 1, 1, 2)))]
    if not writer.inputs:
        results.append(writer.value((), 0))
    return Example("\n".join([*writer.lines, ", ".join(results)]), writer.inputs)


def _size(shape: Shape) -> int:
    return shapes.nominal_size(tuple(dim if isinstance(dim, int) else _NAMED_LENGTH for dim in shape))


class _Writer:
    """Writes one program, line by line.

    Each method named for a kind of operation returns an expression of the given shape, whose operands nest
    up to `depth` deep; or None if that kind cannot have the shape.
    """

    def __init__(self, random: Random) -> None:
        self._has_common_forms = Random(hash(random.getstate()[1])).random() < _WITH_COMMON_FORMS
        self._random, self._dtype = random, random.choice(_DTYPES)
        self._extents = [random.choice(_EXTENTS) for _ in range(3)]
        if random.randrange(25) == 0:
            self._extents[0] = 0
        elif random.randrange(10) == 0 and self._dtype != "float16":
            self._extents[0] = random.choice(_LONG_EXTENTS)
        self._is_float = self._dtype.startswith("float")
        self._range = random.choice(_RANGES) if self._is_float else None
        self.inputs: dict[str, Spec] = {}
        self.lines: list[str] = []
        self._made: dict[Shape, list[str]] = {}

    def shape(self) -> Shape:
        while (
            _size(shape := tuple(self._extent() for _ in range(self._random.choice((0, 1, 1, 2, 2, 2, 3)))))
            > _MOST_ELEMENTS
        ):
            pass
        return shape

    def _extent(self) -> Dim:
        return self._random.choice(self._extents)

    def value(self, shape: Shape, depth: int, *, is_fresh: bool = False) -> str:
        """The name of a value of this shape, which may be one made before."""
        random, known = self._random, self._made.setdefault(shape, [])
        if known and not is_fresh and random.random() < 0.3:
            return random.choice(known)
        forms: list[Callable[[Shape, int], str | None]] = [
            *[self._matmul, self._reduction, self._arithmetic] * 4,
            *[self._diagonal, self._slice] * 2,
            self._einsum, self._function, self._layout, self._join, self._kron, self._solve, self._stencil,
            self._dot, *[self._grid, self._statistic] * 3 * self._has_common_forms,
        ]  # fmt: skip
        text = None
        while (
            depth > 0
            and text is None
            and (is_fresh or random.random() < 0.85)
            and _size(shape) <= _MOST_ELEMENTS
        ):
            text = random.choice(forms)(shape, depth - 1)
        if text is None:
            name = f"x{len(self.inputs)}"
            self.inputs[name] = Spec(shape, self._dtype, self._range)
        else:
            name = f"t{len(self.lines)}"
            self.lines.append(f"{name} = {text}")
        known.append(name)
        return name

    def _fits(self, *operands: Shape) -> bool:
        return all(_size(shape) <= _MOST_ELEMENTS for shape in operands)

    def _matmul(self, shape: Shape, depth: int) -> str | None:
        inner, batch = (self._extent(),), shape[:-2]
        choices: list[tuple[Shape, Shape]] = [((*shape, *inner), inner)]
        if shape:
            choices += [(inner, (*shape[:-1], *inner, shape[-1]))]
        if len(shape) > 1:
            rows, columns = (shape[-2], *inner), (*inner, shape[-1])
            choices += [(batch + rows, batch + columns), (batch + rows, columns), (rows, batch + columns)] * 2
        left, right = self._random.choice(choices)
        if not self._fits(left, right):
            return None
        if len(right) == 1 and self._random.random() < 0.3:
            return f"vecdot({self.value(left, depth)}, {self.value(left, depth)})"
        return f"{self.value(left, depth)} @ {self.value(right, depth)}"

    def _dot(self, shape: Shape, depth: int) -> str | None:
        """A product by one of the functions that add in an order of their own, or a norm."""
        random, inner = self._random, (self._extent(),)
        if not shape and self._is_float and self._fits(inner * 2) and random.random() < 0.5:
            return f"norm({self.value(inner * random.randint(1, 2), depth)})"
        cut = random.randint(0, len(shape))
        left, columns = shape[:cut] + inner, shape[cut:]
        text, right = random.choice((
            ("dot({}, {})", columns[:-1] + inner + columns[-1:]),
            ("inner({}, {})", columns + inner),
            ("tensordot({}, {}, 1)", inner + columns),
        ))  # fmt: skip
        return (
            text.format(self.value(left, depth), self.value(right, depth))
            if self._fits(left, right)
            else None
        )

    def _grid(self, shape: Shape, depth: int) -> str | None:
        if len(shape) != 2:
            return None
        column, row = self.value(shape[:1], depth), self.value(shape[1:], depth)
        texts = [f"meshgrid({row}, {column})[0]", f"meshgrid({column}, {row}, indexing='ij')[0]"]
        if shapes.is_concrete(shape):
            texts += [f"tile({row}, ({shape[0]}, 1))", f"repeat({column}[:, None], {shape[1]}, axis=1)"]
        return self._random.choice(texts)

    def _statistic(self, shape: Shape, depth: int) -> str | None:
        """A covariance in the inputs' dtype, or an average whose weights cannot add up to zero."""
        count = self._extent()
        if not self._is_float or not shape or not self._fits((count, *shape)):
            return None
        if not (isinstance(count, int) and count > 1):
            return None
        if len(shape) == 2 and shape[0] == shape[1] and isinstance(shape[0], int) and shape[0] > 1:
            return f"cov({self.value((shape[0], count), depth)}).astype({self._dtype})"
        weights = f"tanh({self.value((count,), depth - 1)}) + 2"
        return f"average({self.value((count, *shape), depth)}, axis=0, weights={weights})"

    def _reduction(self, shape: Shape, depth: int) -> str | None:
        random, whole, axes = self._random, list(shape), list[int]()
        keeps = 1 in shape and random.random() < 0.5
        if keeps:
            axes = [shape.index(1)]
            whole[axes[0]] = self._extent()
        for _ in range(0 if keeps else random.choice((1, 1, 2))):
            at = random.randint(0, len(whole))
            whole.insert(at, self._extent())
            axes = [k + (k >= at) for k in axes] + [at]
        op = random.choice(("sum", "sum", "sum", "mean", "max", "min") if self._is_float else ("sum",))
        if len(whole) > 4 or not self._fits(tuple(whole)):
            return None
        if op in ("max", "min") and not all(isinstance(whole[k], int) and whole[k] for k in axes):
            return None
        return f"{op}({self.value(tuple(whole), depth)}, axis={tuple(axes)}, keepdims={keeps})"

    def _arithmetic(self, shape: Shape, depth: int) -> str | None:
        random = self._random
        sides = [random.choice((0, 1, 2, 2)) for _ in shape] if random.random() < 0.6 else [2] * len(shape)
        operands = []
        for side in (0, 1):
            own = tuple(dim for dim, k in zip(shape, sides, strict=True) if k in (side, 2))
            index = ", ".join(":" if k in (side, 2) else "None" for k in sides)
            operands.append(self.value(own, depth) + (f"[{index}]" if own != shape else ""))
        return f"{operands[0]} {random.choice('***++-/' if self._is_float else '***++-')} {operands[1]}"

    def _function(self, shape: Shape, depth: int) -> str | None:
        texts = ["{}**2", "{}**2", "-{}", "3*{}", "{} + 2", "{}**3"]
        if self._is_float:
            texts += [
                "abs({})",
                "tanh({})",
                "exp(-{}**2)",
                "exp({})",
                "sqrt({})",
                "log({})",
                "1/{}",
                "maximum({}, 0)",
            ]
        return self._random.choice(texts).format(self.value(shape, depth))

    def _einsum(self, shape: Shape, depth: int) -> str | None:
        random = self._random
        dims = [*shape, *(self._extent() for _ in range(random.randint(1, 2)))]
        sources = [
            random.sample(range(len(dims)), random.randint(1, min(3, len(dims))))
            for _ in range(random.randint(1, 4))
        ]
        sources += [[k] for k in range(len(shape)) if not any(k in own for own in sources)]
        if random.random() < 0.1:
            sources[0].append(sources[0][0])
        if (
            len(dims) > len(_LETTERS)
            or _size(tuple(dims)) > 10 * _MOST_ELEMENTS
            or not self._fits(tuple(dims[k] for k in sources[0]))
        ):
            return None
        operands = ", ".join(self.value(tuple(dims[k] for k in own), depth - 1) for own in sources)
        subscripts = ",".join("".join(_LETTERS[k] for k in own) for own in sources)
        return f'einsum("{subscripts}->{_LETTERS[: len(shape)]}", {operands})'

    def _diagonal(self, shape: Shape, depth: int) -> str | None:
        if len(shape) == 2 and shape[0] == shape[1]:
            vector = self.value(shape[:1], depth)
            return self._random.choice((f"diag({vector})", f"eye({vector}.shape[0], dtype={vector}.dtype)"))
        if not shape:
            extent = self._extent()
            return f"trace({self.value((extent, extent), depth)})" if self._fits((extent, extent)) else None
        square = (*shape, shape[-1])
        return f"diagonal({self.value(square, depth)}, 0, -2, -1)" if self._fits(square) else None

    def _layout(self, shape: Shape, depth: int) -> str | None:
        random = self._random
        if len(shape) > 1 and random.random() < 0.7:
            order = random.sample(range(len(shape)), len(shape))
            source = tuple(shape[order.index(k)] for k in range(len(shape)))
            return f"transpose({self.value(source, depth)}, {tuple(order)})"
        if not shape or not shapes.is_concrete(shape):
            return None
        if len(shape) > 1 and random.random() < 0.4:
            return f"broadcast_to({self.value(shape[1:], depth)}, {shape})"
        factor = random.choice([k for k in (1, 2, 3, 4) if _size(shape) % k == 0])
        return f"{self.value((factor, _size(shape) // factor), depth)}.reshape({shape})"

    def _slice(self, shape: Shape, depth: int) -> str | None:
        random, whole, index = self._random, list(shape), [":"] * len(shape)
        at = random.randint(0, len(shape))
        if at < len(shape) and isinstance(dim := shape[at], int) and dim:
            whole[at], index[at] = random.choice((
                (2 * dim, "::2"), (2 * dim, "::-2"), (3 * dim, f"{dim}:{-dim}"), (dim + 1, "1:"),
                (dim, "::-1"), (4 * dim, f":{dim}"),
            ))  # fmt: skip
        elif isinstance(extent := self._extent(), int) and extent:
            whole.insert(at, extent)
            index.insert(at, str(random.randrange(-extent, extent)))
        else:
            return None
        if len(whole) > 4 or not self._fits(tuple(whole)):
            return None
        return f"{self.value(tuple(whole), depth)}[{', '.join(index)}]"

    def _join(self, shape: Shape, depth: int) -> str | None:
        at = self._random.randrange(len(shape) or 1)
        if not shape or not isinstance(dim := shape[at], int):
            return None
        cut, before = self._random.randint(0, dim), ":, " * at
        if self._random.random() < 0.3:
            x = self.value(shape, depth)
            pieces = [f"{x}[{before}:{cut}]", f"{x}[{before}{cut}:]"][:: self._random.choice((1, 1, -1))]
        elif 0 < dim <= 3:
            pieces = [self.value(shape[:at] + shape[at + 1 :], depth) for _ in range(dim)]
            return f"stack([{', '.join(pieces)}], {at})"
        else:
            pieces = [self.value((*shape[:at], n, *shape[at + 1 :]), depth) for n in (cut, dim - cut)]
        return f"concatenate([{', '.join(pieces)}], {at})"

    def _stencil(self, shape: Shape, depth: int) -> str | None:
        if not shape or not isinstance(shape[0], int):
            return None
        x = self.value((shape[0] + 2, *shape[1:]), depth)
        function = self._random.choice(("tanh({})", "{}**3") if self._is_float else ("{}**3",))
        parts = self._random.choice(
            ((f"{x}[2:]", f"{x}[:-2]"), (f"({x}[2:] - {x}[1:-1])", f"({x}[1:-1] - {x}[:-2])"))
        )
        return " + ".join(map(function.format, parts))

    def _kron(self, shape: Shape, depth: int) -> str | None:
        if not 0 < len(shape) < 3 or not shapes.is_concrete(shape):
            return None
        left = tuple(self._random.choice([k for k in (1, 2, 3, 4, 6) if int(dim) % k == 0]) for dim in shape)
        right = tuple(int(dim) // k for dim, k in zip(shape, left, strict=True))
        return f"kron({self.value(left, depth)}, {self.value(right, depth)})"

    def _solve(self, shape: Shape, depth: int) -> str | None:
        """A solve with a diagonally dominant matrix, or with a Kronecker product of two such."""
        if not shape or not self._is_float or self._dtype == "float16":
            return None
        square = (shape[-min(2, len(shape))],) * 2
        if not self._fits(square):
            return None
        order, values = square[0], self.value(shape, depth)
        if isinstance(order, int) and order % 2 == 0 and self._random.random() < 0.3:
            matrix = f"kron({self._dominant(2, depth)}, {self._dominant(order // 2, depth)})"
        else:
            matrix = self._dominant(order, depth)
        return self._random.choice((f"solve({matrix}, {values})", f"inv({matrix}) @ {values}"))

    def _dominant(self, order: Dim, depth: int) -> str:
        x = self.value((order, order), depth - 1)
        return f"tanh({x}) + {2 * _size((order,))}*eye({x}.shape[0], dtype={x}.dtype)"
