"""The code for the statements that move elements between memory and registers."""

import itertools

import numpy as np

from sot.backends.native import elements
from sot.backends.native.elements.values import Complex, Element, from_memory, join, parts, to_memory, unwrap, wrap
from sot.backends.native.emitter.expressions import Operands
from sot.backends.native.emitter.streams import Stream, bits_of, load_each, move
from sot.backends.native.llvm.targets import Cpu
from sot.backends.native.llvm.vectors import BOOL, Local, Vec, concatenate, i64, offset, repeat
from sot.backends.native.scalars.lanes import not_finite, with_overflow
from sot.loops.ir.operands import DType, lanes_of
from sot.loops.ir.statements import Load, Pack, ScatterAdd, Store, Unpack


def load(get: Operands, statement: Load) -> Element:
    f, element, row = get.f, statement.element, statement.row
    tag = get.host.frame.statics.tag(element.group)
    if row is None:
        return load_each(element.dtype, [get.address(element)], f, tag)
    stream = get.stream(element, row, splits=statement.splits)
    if statement.recall:
        return _recalled(stream, get(statement.recall.known), statement.recall.shift)
    existing = statement.active and get.vec(statement.active.mask)
    if not (own := [(i, stride) for i, stride in zip(element.indices, element.strides) if lanes_of(i) > 1]):
        return stream.load() if existing is None else stream.load_only(existing)
    pointers = [stream.start] * row.lanes if stream.stride.text == "0" else stream.places(existing)
    for index, stride in ((get.vec(i), get.vec(stride)) for i, stride in own):
        pointers = [offset(pointer, index.shuffle([lane]) * stride) for lane, pointer in enumerate(pointers)]
    return load_each(element.dtype, pointers, f, tag)


def _recalled(stream: Stream, known: Element, shift: int) -> Element:
    lanes = range(stream.lanes)
    pieces = [x.shuffle([min(max(lane + shift, 0), lanes[-1]) for lane in lanes]) for x in parts(known)]
    for lane in (lane for lane in lanes if lane + shift not in lanes):
        single = load_each(stream.dtype, [stream.place(lane)], stream.f, stream.tag)
        pieces = [x.let(f"insertelement {x}, {part}, i32 {lane}") for x, part in zip(pieces, parts(single))]
    return join(pieces)


def store(get: Operands, statement: Store) -> None:
    element, row = statement.element, statement.row
    if row is None:
        tag, (value,) = get.host.frame.statics.tag(element.group), map(get, statement.values)
        elements.store(get.f, element.dtype, get.address(element), unwrap(value), 1, tag)
        return
    stream, values = get.stream(element, row, splits=statement.splits), [get(x, row.lanes) for x in statement.values]
    if statement.active:
        stream.store_only(get.vec(statement.active.mask), values[0])
    elif statement.mask is not None:
        stream.store_where(get.vec(statement.mask), values[0])
    else:
        stream.store(values, None if statement.streams is False else get.vec(statement.streams))


def transfer(get: Operands, statement: Pack | Unpack) -> Element:
    """Moves the chosen lanes between a vector and the next elements of a selection, in either direction."""
    f, dtype, packs = get.f, statement.first.dtype, isinstance(statement, Pack)
    lanes = statement.lanes if isinstance(statement, Pack) else lanes_of(statement.name)
    given = get(statement.value if isinstance(statement, Pack) else dtype.type(0), lanes)
    mask = get.vec(statement.mask, lanes)
    mask = parts(get.unless_partial(statement.active, [mask], [mask.like(False)])[0])[0]
    start, stride = get.address(statement.first), get.vec(statement.first.strides[0])
    is_dense, done = lanes > 1 and stride.text == str(dtype.itemsize), get.vec(statement.cursor)
    if is_dense and _compresses(f.cpu, dtype, lanes):
        get.variables.set(statement.cursor, done + bits_of(mask).intrinsic("ctpop"))
        return _compressed(given, mask, offset(start, done * stride), packs=packs)
    tile, cursor, waiting = f.alloca(f"[{lanes * dtype.itemsize} x i8]", 32), Local(done), Local(bits_of(mask))
    elements.store(f, dtype, tile, unwrap(given), lanes)
    if is_dense:
        with f.when(waiting.get().eq(2**lanes - 1).text):
            places = tile, offset(start, cursor.get() * stride)
            move(*(places[::-1] if packs else places), stride * lanes)
            waiting.set(i64(f, 0))
            cursor.set(cursor.get() + lanes)
    with repeat(f, lambda: waiting.get().ne(0).text):
        bits, position = waiting.get(), cursor.get()
        lane = bits.intrinsic("cttz", Vec(f, BOOL, 1, "true"))
        places = offset(tile, lane * dtype.itemsize), offset(start, position * stride)
        source, target = places if packs else places[::-1]
        elements.store(f, dtype, target, elements.load(f, dtype, source))
        waiting.set(bits & (bits - 1))
        cursor.set(position + 1)
    get.variables.set(statement.cursor, cursor.get())
    return given if packs else wrap(f, dtype, elements.load(f, dtype, tile, lanes), lanes)


def _compresses(cpu: Cpu, dtype: DType, lanes: int) -> bool:
    """Whether one instruction moves the chosen lanes of a register together, or apart."""
    needed = {"+avx512vl", "+avx512f" if dtype.itemsize >= 4 else "+avx512vbmi2"}
    return needed <= cpu.features and lanes * dtype.itemsize >= 16 and dtype != np.float16


def _compressed(given: Element, mask: Vec, place: str, *, packs: bool) -> Element:
    """As `transfer`, register by register. To compress straight into memory is very slow on some CPUs."""
    f, whole, loaded = mask.f, to_memory(given), []
    width, size = min(f.cpu.vector_bytes // whole.dtype.itemsize, whole.lanes), whole.dtype.itemsize
    mask = mask.shuffle([lane for lane in range(mask.lanes) for _ in parts(given)])
    for x, chosen in zip(whole.pieces(width), mask.pieces(width)):
        count = bits_of(chosen).intrinsic("ctpop")
        if packs:
            arguments = [x.argument, x.like(0).argument, chosen.argument]
            packed = f.call(x.type, f"llvm.x86.avx512.mask.compress.{x.suffix}", arguments)
            first = f.let(f"trunc {((count.like(1) << count) - 1)} to i{width}")
            first = f.let(f"bitcast i{width} {first} to {chosen.type}")
            arguments = [(x.type, packed), ("ptr", place), ("i32", "1"), (chosen.type, first)]
            f.call("void", f"llvm.masked.store.{x.suffix}.p0", arguments)
        else:
            arguments = [("ptr", place), chosen.argument, x.argument]
            loaded.append(Vec(f, x.dtype, width, f.call(x.type, f"llvm.masked.expandload.{x.suffix}", arguments)))
        place = offset(place, count * size)
    if packs:
        return given
    whole = concatenate(loaded, whole.lanes)
    return from_memory(whole) if isinstance(given, Complex) else whole.ne(0) if given.dtype == BOOL else whole


def scatter_add(get: Operands, statement: ScatterAdd) -> None:
    f, frame, escape = get.f, get.host.frame, get.host.way_out(None)
    floats: dict[DType, list[Vec]] = {}
    vectors = [(get.vec(each.addresses), get.vec(each.amounts), each) for each in statement.addends]
    for lane, (addresses, amounts, each) in itertools.product(range(vectors[0][0].lanes), vectors):
        pointer, amount = f.let(f"inttoptr {addresses.shuffle([lane])} to ptr"), amounts.shuffle([lane])
        dtype, tag, opcode = amount.dtype, frame.statics.tag(each.group), each.ufunc.__name__[:3]
        old = Vec(f, dtype, 1, str(elements.load(f, dtype, pointer, 1, tag)))
        if old.is_float:
            floats.setdefault(dtype, []).append(new := old.binary(f"f{opcode}", amount))
        else:
            new, wrapped = with_overflow(opcode, old, amount)
            f.leave_if(wrapped.text, escape)
        elements.store(f, dtype, pointer, new.text, 1, tag)
        with frame.aside(undo := f.fresh("undo")):
            elements.store(f, dtype, pointer, old.text, 1, tag)
            f.do(f"br label %{escape}")
        escape = undo
    for sums in floats.values():
        f.leave_if(not_finite(sums).text, escape)
