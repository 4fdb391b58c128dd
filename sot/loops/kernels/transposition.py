"""A kernel that reads an array across its rows, as in `a + a.T`, goes tile by tile, and turns each in registers first.

Otherwise every element takes a cache line of its own, which may be gone before its neighbours are needed.
"""

from sot.graph.polynomials import ONE, Poly
from sot.loops.analysis.costs import LINE
from sot.loops.analysis.vector_width import estimate
from sot.loops.ir.builder import Builder
from sot.loops.ir.kernel import Kernel
from sot.loops.ir.operands import Axis, Fn, Ref, axis, counter, poly, same
from sot.loops.ir.program import Program
from sot.loops.ir.rewriting import Around, rewrite
from sot.loops.ir.statements import Block, Statement
from sot.loops.ir.target import Target
from sot.loops.ir.terms import Term
from sot.loops.kernels.expansion import looping

#: A tile has so many columns, and as many rows as there are elements in two cache lines.
_WIDTH = 256
#: Fewer elements stay in the nearest cache anyway, and shorter sides leave too few whole blocks.
_LEAST_ELEMENTS, _LEAST_SIDE = 4096, 16
#: The lines of a column stay in the cache unless they are so many, or lie multiples of so many bytes apart.
_LONG_COLUMN, _FEW_SETS = 2048, 512
_MOST_TURNED = 2


def tile_transposes(program: Program, target: Target) -> Program:
    def rule(kernel: Statement, around: Around) -> Block | None:
        found = turned_loads(kernel, program) if isinstance(kernel, Kernel) and kernel.part else None
        return _in_tiles(kernel, *found) if found and isinstance(kernel, Kernel) else None

    return rewrite(program, rule)


def turned_loads(kernel: Kernel, program: Program) -> tuple[int, list[Term]] | None:
    """An outer loop, and the elements that lie side by side along that instead of the innermost."""
    if len(kernel.loops) < 2 or kernel.outer is not None or kernel.serial or kernel.time_tile:
        return None
    *outer, column = kernel.loops
    sides = {k: estimate(kernel.sizes[k], program.hints) or 0 for k in kernel.loops}
    across = [
        x for x in kernel.loads() if column in x.axes and not (x.needs or kernel.is_dense(x) or x in kernel.stores)
    ]
    for row in outer:
        turned = [x for x in across if kernel.stride_of(x, row).constant == x.dtype.itemsize in (4, 8)]
        is_large = min(sides[row], sides[column]) >= _LEAST_SIDE and sides[row] * sides[column] >= _LEAST_ELEMENTS
        gaps = (estimate(kernel.stride_of(x, column), program.hints) or 1 for x in turned)
        is_evicted = sides[column] >= _LONG_COLUMN or any(gap % _FEW_SETS == 0 for gap in gaps)
        if is_large and is_evicted and 0 < len(turned) <= _MOST_TURNED:
            return row, turned
    return None


def height_of(turned: list[Term]) -> int:
    return 2 * LINE // min(x.dtype.itemsize for x in turned)


def _in_tiles(kernel: Kernel, row: int, turned: list[Term]) -> Block:
    b, column, strides, sizes = Builder(), kernel.loops[-1], dict(kernel.strides), [ONE] * len(kernel.sizes)
    corner, tiles, height = dict[Axis, Poly](), {}, height_of(turned)
    (top, rows), (left, columns) = kernel.range_of(row), kernel.range_of(column)
    others = [k for k in kernel.loops[:-1] if k != row]
    count = b.register((same(columns) + (_WIDTH - 1)) // _WIDTH, "tiles")
    with looping(b, kernel, others):
        corner |= {axis(k): poly(b.register(axis(k), "index")) for k in others}
        with b.counting(0, (same(rows) + (height - 1)) // height, "band") as band, b.counting(0, count, "tile") as tile:
            sizes[row] = poly(b.register((same(rows) - band * height).min(height), "height"))
            sizes[column] = poly(b.register((same(columns) - tile * _WIDTH).min(_WIDTH), "width"))
            corner |= {axis(row): top + poly(band) * height, axis(column): left + poly(tile) * _WIDTH}
            for x in turned:
                size, pitch = x.dtype.itemsize, _WIDTH + LINE // x.dtype.itemsize
                buffer = b.stack(x.dtype, height * pitch, "turned")
                strides[buffer] = Poly.of(pitch * size), Poly.of(size)
                first = Ref(x.source, tuple(i.substitute(corner) for i in x.index), kernel.strides[x.source])
                gap = kernel.stride_of(x, column)
                b.do(Fn.TRANSPOSE, Ref.at(buffer, 0, pitch * size), first, gap, sizes[row], sizes[column])
                tiles[x] = kernel.terms.element(buffer, (counter(row), counter(column)))
            moved = {x: i + counter(x.number) if x.number in (row, column) else i for x, i in corner.items()}
            b.add(kernel.rewritten(tiles, moved).but(sizes=tuple(sizes), strides=strides, part=None, split=None))
    return b.block
