"""Turns the bytecode of CPython 3.11 to 3.15 into our instructions."""

import dis
import inspect
import opcode
import operator
import sys
import types
from collections.abc import Callable
from typing import Any

from sot.opcodes.decoding.instructions import Handler, Instruction, Opcode, Raw, Undecodable

VERSION = sys.version_info[:2]
NEWEST = (3, 15)

_JUMPS = frozenset(dis.hasjrel)
_SPLIT = {
    "LOAD_FAST_LOAD_FAST": ("LOAD_FAST", "LOAD_FAST"),
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW": ("LOAD_FAST_BORROW", "LOAD_FAST_BORROW"),
    "STORE_FAST_LOAD_FAST": ("STORE_FAST", "LOAD_FAST"),
    "STORE_FAST_STORE_FAST": ("STORE_FAST", "STORE_FAST"),
}
#: How many instructions `FOR_ITER` skips after its target, and how many slots are gone by then.
FOR_ITER_SKIPS, _FOR_ITER_POPS = {(3, 11): (0, 1), (3, 12): (1, 1), (3, 13): (2, 1)}.get(VERSION, (1, 0))
_NULL_AT = 1 if VERSION < (3, 13) else 0
#: How far the iterator of a `for` loop lies below the top of the stack.
ITERATOR_DEPTH = 2 if VERSION >= (3, 15) else 1
#: How many slots `SEND` drops when the inner iterator has ended. Later versions leave that to `END_SEND`.
SEND_POPS = 1 if VERSION == (3, 11) else 0

_NOPS = "NOP RESUME NOT_TAKEN COPY_FREE_VARS".split()
_UNTRACED = """LOAD_BUILD_CLASS LOAD_NAME STORE_NAME DELETE_NAME LOAD_CLASSDEREF LOAD_LOCALS LOAD_FROM_DICT_OR_DEREF
    LOAD_FROM_DICT_OR_GLOBALS SETUP_ANNOTATIONS IMPORT_STAR PRINT_EXPR CHECK_EG_MATCH PREP_RERAISE_STAR CALL_INTRINSIC_2
    BUILD_INTERPOLATION BUILD_TEMPLATE CLEANUP_THROW""".split()
_SAME = """PUSH_NULL COPY SWAP LOAD_FAST LOAD_FAST_AND_CLEAR STORE_FAST DELETE_FAST MAKE_CELL LOAD_DEREF STORE_DEREF
    DELETE_DEREF BINARY_SUBSCR STORE_SUBSCR DELETE_SUBSCR BINARY_SLICE STORE_SLICE BUILD_SLICE BUILD_TUPLE BUILD_LIST
    BUILD_SET BUILD_MAP BUILD_CONST_KEY_MAP BUILD_STRING MAP_ADD DICT_MERGE RETURN_GENERATOR RERAISE PUSH_EXC_INFO
    POP_EXCEPT CHECK_EXC_MATCH BEFORE_WITH GET_LEN MATCH_KEYS MATCH_CLASS SET_FUNCTION_ATTRIBUTE
    SEND END_SEND""".split()
_RENAMED = {
    **dict.fromkeys(_NOPS, Opcode.NOP),
    **{name: Opcode[name] for name in _SAME},
    **dict.fromkeys(("LOAD_FAST_CHECK", "LOAD_FAST_BORROW", "LOAD_CLOSURE"), Opcode.LOAD_FAST),
    **dict.fromkeys(("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"), Opcode.JUMP),
    "LOAD_SMALL_INT": Opcode.LOAD_CONST,
    "RAISE_VARARGS": Opcode.RAISE,
    "GET_YIELD_FROM_ITER": Opcode.GET_ITER,
    "IS_OP": Opcode.IS,
    "CONTAINS_OP": Opcode.CONTAINS,
}
_BY_NAME = "STORE_GLOBAL DELETE_GLOBAL STORE_ATTR DELETE_ATTR IMPORT_FROM".split()
_FIXED: dict[str, tuple[Opcode, Any]] = {
    "POP_TOP": (Opcode.POP, 1),
    "END_FOR": (Opcode.POP, 2 if VERSION == (3, 12) else 1),
    "POP_ITER": (Opcode.POP, ITERATOR_DEPTH),
    "YIELD_VALUE": (Opcode.YIELD, False),
    "RETURN_VALUE": (Opcode.RETURN, ()),
    "UNARY_NEGATIVE": (Opcode.UNARY, operator.neg),
    "UNARY_POSITIVE": (Opcode.UNARY, operator.pos),
    "UNARY_INVERT": (Opcode.UNARY, operator.invert),
    "UNARY_NOT": (Opcode.UNARY, operator.not_),
    "TO_BOOL": (Opcode.UNARY, operator.truth),
    "LIST_TO_TUPLE": (Opcode.UNARY, tuple),
    "LOAD_ASSERTION_ERROR": (Opcode.LOAD_CONST, AssertionError),
    "FORMAT_SIMPLE": (Opcode.FORMAT, (None, False)),
    "FORMAT_WITH_SPEC": (Opcode.FORMAT, (None, True)),
    "MATCH_SEQUENCE": (Opcode.MATCH_FLAG, 1 << 5),
    "MATCH_MAPPING": (Opcode.MATCH_FLAG, 1 << 6),
    "FOR_ITER": (Opcode.FOR_ITER, _FOR_ITER_POPS),
    "WITH_EXCEPT_START": (Opcode.WITH_EXCEPT_START, 2 if VERSION >= (3, 14) else 1),
    "JUMP_IF_TRUE_OR_POP": (Opcode.JUMP_IF, ("TRUE", True)),
    "JUMP_IF_FALSE_OR_POP": (Opcode.JUMP_IF, ("FALSE", True)),
}
_ADDERS = {
    "LIST_APPEND": list.append,
    "LIST_EXTEND": list.extend,
    "SET_ADD": set.add,
    "SET_UPDATE": set.update,
    "DICT_UPDATE": dict.update,
}
_OPERATORS = dict(
    zip(
        "+ & // << @ * % | ** >> - / ^ < <= == != > >=".split(),
        "add and_ floordiv lshift matmul mul mod or_ pow rshift sub truediv xor lt le eq ne gt ge".split(),
    )
)
_CONVERSIONS: tuple[Callable[[Any], str] | None, ...] = (None, str, repr, ascii)
_INTRINSICS: dict[str, Any] = {"INTRINSIC_UNARY_POSITIVE": operator.pos, "INTRINSIC_LIST_TO_TUPLE": tuple}


def read_raw(code: types.CodeType) -> tuple[list[Raw], list[dis.Instruction]]:
    """The code with no caches, prefixes or superinstructions, and what `dis` says of each instruction."""
    listing = dis.Bytecode(code)
    found: list[tuple[str, int | None, dis.Instruction]] = []
    position: dict[int, int] = {}
    for each in listing:
        position[each.offset] = len(found)
        if each.opname in _SPLIT:
            assert each.arg is not None
            found += [(name, arg, each) for name, arg in zip(_SPLIT[each.opname], divmod(each.arg, 16))]
        elif each.opname != "EXTENDED_ARG":
            found.append((each.opname, each.arg, each))
    handlers: dict[int, Handler] = {}
    for entry in listing.exception_entries:  # type: ignore[attr-defined]
        handler = Handler(position[entry.target], entry.depth, entry.lasti)
        handlers |= dict.fromkeys(range(entry.start, entry.end, 2), handler)
    raws = [
        Raw(
            name,
            arg,
            position[each.argval] if each.opcode in _JUMPS else None,
            handlers.get(each.offset),
            each.positions,
        )
        for name, arg, each in found
    ]
    return raws, [each for _, _, each in found]


def decode(code: types.CodeType) -> tuple[list[Instruction], list[Raw]]:
    if VERSION > NEWEST:
        raise Undecodable(f"Python {VERSION[0]}.{VERSION[1]} is newer than this version of sot")
    if code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR | inspect.CO_ITERABLE_COROUTINE):
        raise Undecodable(f"{code.co_name}() is asynchronous")
    raws, listing = read_raw(code)
    instructions: list[Instruction] = []
    index_of: dict[int, int] = {}
    start = 0
    for position, (raw, details) in enumerate(zip(raws, listing)):
        index_of[position] = len(instructions)
        if raw.name in ("KW_NAMES", "PRECALL"):
            continue
        instruction = _translate(code, raws[start : position + 1], details)
        instruction.raw, instruction.handler, instruction.target = start, raw.handler, raw.target
        instruction.lineno = (raw.positions and raw.positions.lineno) or code.co_firstlineno
        instruction.step = instruction.step or tuple(raws[start : position + 1])
        instructions.append(instruction)
        if instruction.op not in (Opcode.JUMP, Opcode.RETURN, Opcode.RAISE, Opcode.RERAISE):
            instruction.next = len(instructions)
        if instruction.op is Opcode.FOR_ITER:
            assert raw.target is not None
            instruction.target = raw.target + FOR_ITER_SKIPS
            either = Instruction(
                Opcode.JUMP_IF_DONE, instruction.arg, len(instructions) + 1, instruction.target, raw.handler
            )
            either.lineno = instruction.lineno
            instructions.append(either)
        start = position + 1
    for instruction in instructions:
        if instruction.target is not None:
            instruction.target = index_of[instruction.target]
        if handler := instruction.handler:
            # Since 3.12 a generator's whole body has a handler, which only turns StopIteration into RuntimeError.
            implicit = listing[handler.target].argrepr == "INTRINSIC_STOPITERATION_ERROR"
            instruction.handler = None if implicit else handler._replace(target=index_of[handler.target])
    _link_yields(instructions)
    return instructions, raws


def _link_yields(instructions: list[Instruction]) -> None:
    """A `yield` is followed by a `RESUME`, and in a `yield from` then by a jump back to the `SEND` before it."""
    for pc, instruction in enumerate(instructions):
        if instruction.op is Opcode.YIELD:
            send, resume, jump = instructions[pc - 1], instructions[pc + 1], instructions[pc + 2]
            if send.op is Opcode.SEND:
                instruction.arg, instruction.handler = True, send.handler
                jump.op, jump.arg, jump.next, jump.target, jump.handler = (
                    Opcode.SEND_AGAIN,
                    2,
                    send.target,
                    None,
                    send.handler,
                )
            else:
                resume.op, resume.handler = Opcode.RECEIVE, instruction.handler


def _translate(code: types.CodeType, raws: list[Raw], details: dis.Instruction) -> Instruction:
    raw = raws[-1]
    name, value = raw.name, details.argval
    arg: Any = raw.arg
    if name in _RENAMED:
        return Instruction(_RENAMED[name], arg)
    if name in _FIXED:
        return Instruction(*_FIXED[name])
    if name in _BY_NAME:
        return Instruction(Opcode[name], value)
    if name in _ADDERS:
        return Instruction(Opcode.ADD_TO, (_ADDERS[name], arg))
    if name.startswith("POP_JUMP_"):
        return Instruction(Opcode.JUMP_IF, (name.partition("_IF_")[2], False))
    match name:
        case "LOAD_CONST":
            return Instruction(Opcode.LOAD_CONST, code.co_consts[arg])
        case "RETURN_CONST":
            return Instruction(Opcode.RETURN, (code.co_consts[arg],))
        case "LOAD_COMMON_CONSTANT":
            return Instruction(Opcode.LOAD_CONST, opcode._common_constants[arg])  # type: ignore[attr-defined]
        case "LOAD_METHOD":
            return Instruction(Opcode.LOAD_ATTR, value, step=(raw._replace(name="LOAD_ATTR"),), null_at=_NULL_AT)
        case "LOAD_ATTR" if VERSION == (3, 11):
            return Instruction(Opcode.LOAD_ATTR, value)
        case "LOAD_ATTR" | "LOAD_GLOBAL" | "LOAD_SUPER_ATTR":
            step = (raw._replace(arg=arg & ~1),)
            operand = (value, bool(arg & 2)) if name == "LOAD_SUPER_ATTR" else value
            return Instruction(Opcode[name], operand, step=step, null_at=_NULL_AT if arg & 1 else None)
        case "LOAD_SPECIAL":
            special = opcode._special_method_names[arg]  # type: ignore[attr-defined]
            return Instruction(Opcode.LOAD_SPECIAL, special, step=_apply(raw, _special_method(special)), null_at=0)
        case "GET_ITER" if ITERATOR_DEPTH == 2:
            return Instruction(Opcode.GET_ITER, step=_apply(raw, iter), null_at=0)
        case "GET_ITER":
            return Instruction(Opcode.GET_ITER)
        case "BINARY_OP" if details.argrepr == "[]":
            return Instruction(Opcode.BINARY_SUBSCR)
        case "BINARY_OP":
            symbol = details.argrepr
            function = _OPERATORS.get(symbol) or "i" + _OPERATORS[symbol[:-1]].rstrip("_")
            return Instruction(Opcode.BINARY, getattr(operator, function))
        case "COMPARE_OP":
            op = Opcode.COMPARE_TO_BOOL if VERSION >= (3, 13) and arg & 16 else Opcode.BINARY
            return Instruction(op, getattr(operator, _OPERATORS[value]))
        case "CALL":
            return Instruction(Opcode.CALL, (arg, code.co_consts[raws[0].arg] if raws[0].name == "KW_NAMES" else ()))
        case "CALL_KW":
            return Instruction(Opcode.CALL, (arg, None))
        case "CALL_FUNCTION_EX":
            return Instruction(Opcode.CALL_FUNCTION_EX, VERSION >= (3, 14) or bool(arg & 1))
        case "MAKE_FUNCTION":
            return Instruction(Opcode.MAKE_FUNCTION, arg or 0)
        case "UNPACK_SEQUENCE":
            return Instruction(Opcode.UNPACK, (arg, None))
        case "UNPACK_EX":
            return Instruction(Opcode.UNPACK, (arg & 0xFF, arg >> 8))
        case "FORMAT_VALUE":
            return Instruction(Opcode.FORMAT, (_CONVERSIONS[arg & 3], bool(arg & 4)))
        case "CONVERT_VALUE":
            return Instruction(Opcode.UNARY, _CONVERSIONS[arg])
        case "IMPORT_NAME" if VERSION < (3, 15) or arg & 3 != 1:
            return Instruction(Opcode.IMPORT_NAME, code.co_names[arg >> 2 if VERSION >= (3, 15) else arg])
        case "CALL_INTRINSIC_1" if details.argrepr in _INTRINSICS:
            return Instruction(Opcode.UNARY, _INTRINSICS[details.argrepr])
    if name in _UNTRACED or name in ("CALL_INTRINSIC_1", "IMPORT_NAME"):
        return Instruction(Opcode.UNTRACED, name)
    raise Undecodable(f"{code.co_name}() has the unknown instruction {name}")


def _apply(raw: Raw, function: Callable[[Any], Any]) -> tuple[Raw, ...]:
    """Replaces the top of the stack with `function(top)`. The object takes the place of `self`."""
    return tuple(raw._replace(name=n, arg=a) for n, a in (("CONSTANT", function), ("SWAP", 2), ("CALL", 0)))


def _special_method(name: str) -> Callable[[Any], Any]:
    def look_up(owner: Any) -> Any:
        for cls in type(owner).__mro__:
            if name in vars(cls):
                found = vars(cls)[name]
                return type(found).__get__(found, owner, type(owner)) if hasattr(type(found), "__get__") else found
        cls = type(owner)
        qualified = (
            cls.__qualname__ if cls.__module__ in ("builtins", "__main__") else f"{cls.__module__}.{cls.__qualname__}"
        )
        raise TypeError(f"'{qualified}' object does not support the context manager protocol (missed {name} method)")

    return look_up
