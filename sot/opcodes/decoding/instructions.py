"""The one small instruction set that every version of CPython is decoded to."""

import dis
import enum
from dataclasses import dataclass
from typing import Any, NamedTuple


class Opcode(enum.Enum):
    """Most are CPython's own. The handlers say what each does with its argument."""

    NOP = enum.auto()
    POP = enum.auto()
    PUSH_NULL = enum.auto()
    COPY = enum.auto()
    SWAP = enum.auto()
    LOAD_CONST = enum.auto()
    LOAD_FAST = enum.auto()
    LOAD_FAST_AND_CLEAR = enum.auto()
    STORE_FAST = enum.auto()
    DELETE_FAST = enum.auto()
    MAKE_CELL = enum.auto()
    LOAD_DEREF = enum.auto()
    STORE_DEREF = enum.auto()
    DELETE_DEREF = enum.auto()
    LOAD_GLOBAL = enum.auto()
    STORE_GLOBAL = enum.auto()
    DELETE_GLOBAL = enum.auto()
    IMPORT_NAME = enum.auto()
    IMPORT_FROM = enum.auto()
    LOAD_ATTR = enum.auto()
    LOAD_SUPER_ATTR = enum.auto()
    LOAD_SPECIAL = enum.auto()
    STORE_ATTR = enum.auto()
    DELETE_ATTR = enum.auto()
    UNARY = enum.auto()
    BINARY = enum.auto()
    COMPARE_TO_BOOL = enum.auto()
    IS = enum.auto()
    CONTAINS = enum.auto()
    BINARY_SUBSCR = enum.auto()
    STORE_SUBSCR = enum.auto()
    DELETE_SUBSCR = enum.auto()
    BINARY_SLICE = enum.auto()
    STORE_SLICE = enum.auto()
    BUILD_SLICE = enum.auto()
    BUILD_TUPLE = enum.auto()
    BUILD_LIST = enum.auto()
    BUILD_SET = enum.auto()
    BUILD_MAP = enum.auto()
    BUILD_CONST_KEY_MAP = enum.auto()
    BUILD_STRING = enum.auto()
    ADD_TO = enum.auto()
    MAP_ADD = enum.auto()
    DICT_MERGE = enum.auto()
    UNPACK = enum.auto()
    FORMAT = enum.auto()
    CALL = enum.auto()
    CALL_FUNCTION_EX = enum.auto()
    MAKE_FUNCTION = enum.auto()
    SET_FUNCTION_ATTRIBUTE = enum.auto()
    JUMP = enum.auto()
    JUMP_IF = enum.auto()
    GET_ITER = enum.auto()
    FOR_ITER = enum.auto()
    RETURN = enum.auto()
    RETURN_GENERATOR = enum.auto()
    YIELD = enum.auto()
    #: Follows a plain `yield`, and raises what `throw` has sent.
    RECEIVE = enum.auto()
    SEND = enum.auto()
    #: Takes the place of the jump back to a `SEND`, so that `yield from` is no loop.
    SEND_AGAIN = enum.auto()
    END_SEND = enum.auto()
    RAISE = enum.auto()
    RERAISE = enum.auto()
    PUSH_EXC_INFO = enum.auto()
    POP_EXCEPT = enum.auto()
    CHECK_EXC_MATCH = enum.auto()
    BEFORE_WITH = enum.auto()
    WITH_EXCEPT_START = enum.auto()
    GET_LEN = enum.auto()
    MATCH_FLAG = enum.auto()
    MATCH_KEYS = enum.auto()
    MATCH_CLASS = enum.auto()
    #: One that CPython always runs itself.
    UNTRACED = enum.auto()
    #: Follows a `FOR_ITER` whose iterator gave either an item or the end, and branches on which.
    JUMP_IF_DONE = enum.auto()
    #: Every jump back to the head of a loop goes through its latch.
    LATCH = enum.auto()
    #: Where every `return` and `yield` leads, with the result as the only item of the stack.
    END = enum.auto()


class Handler(NamedTuple):
    target: int
    depth: int
    pushes_offset: bool


class Raw(NamedTuple):
    """An instruction of CPython's. Its targets are positions in the list of them."""

    name: str
    arg: Any = None
    #: In a resume function, any label.
    target: Any = None
    handler: Handler | None = None
    positions: dis.Positions | None = None


@dataclass(slots=True)
class Instruction:
    op: Opcode
    arg: Any = None
    #: What follows, and where it may jump or raise to: positions in the list of instructions.
    next: int | None = None
    target: int | None = None
    handler: Handler | None = None
    lineno: int = 0
    #: The position of its first raw instruction. CPython can resume only where there is one.
    raw: int | None = None
    #: Raw instructions that do the same, except that they push no NULL.
    step: tuple[Raw, ...] = ()
    #: How far below the top of the stack a NULL goes afterwards, if one does.
    null_at: int | None = None

    @property
    def is_protected(self) -> bool:
        """For one at which a generator stops: whether it lies inside `try`, `with` or `yield from`."""
        return self.handler is not None or (self.op is Opcode.YIELD and bool(self.arg))

    @property
    def keeps_result(self) -> bool:
        """Whether the result of a call that it makes is pushed."""
        return self.op not in _DISCARDING


_DISCARDING = (
    Opcode.STORE_ATTR,
    Opcode.DELETE_ATTR,
    Opcode.STORE_SUBSCR,
    Opcode.DELETE_SUBSCR,
    Opcode.STORE_SLICE,
    Opcode.ADD_TO,
)


class Undecodable(Exception):
    """The code, or this version of CPython, has something that the decoder does not know."""
