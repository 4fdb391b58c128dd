"""A compiled function: blocks of calls of routines, in SSA form with block parameters."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from sot.methods.lowlevel.routines import Effect, Fails, Routine


class Role(enum.Enum):
    #: A number, or an object that outlives the call.
    PLAIN = enum.auto()
    OWNED = enum.auto()
    #: An object or an address that is good while its `parents` live and nothing is freed.
    BORROWED = enum.auto()
    ADDRESS = enum.auto()


@dataclass(eq=False, slots=True)
class Register:
    #: Its name, or a constant.
    text: str
    type: str
    role: Role = Role.PLAIN
    is_object: bool = False
    #: Whether freeing it can free nothing else.
    is_leaf: bool = False
    parents: Sequence[Register] = ()


@dataclass(eq=False)
class Exit:
    """A place at which CPython can take over."""

    plan: Any
    #: The values that the plan needs.
    registers: list[Register]


@dataclass(eq=False, slots=True)
class Op:
    #: A routine, or another function of the unit.
    callee: Routine | Procedure
    args: Sequence[Register]
    result: Register | None
    effect: Effect
    fails: Fails = Fails.NEVER
    exit: Exit | None = None
    #: The guess that was wrong if the exit is taken.
    blame: Any = None
    #: The references that the function owns as it takes the exit.
    owned: Sequence[Register] = ()
    #: It is the same object for all that one instruction does.
    instruction: Any = None


@dataclass(eq=False)
class Jump:
    target: Block
    args: list[Register]


@dataclass(eq=False)
class Branch:
    """Nothing else leads to its targets."""

    condition: Register
    yes: Block
    no: Block


@dataclass(eq=False)
class Return:
    value: Register


@dataclass(eq=False)
class Leave:
    exit: Exit
    blame: Any
    owned: Sequence[Register] = ()


@dataclass(eq=False)
class Block:
    label: str
    parameters: list[Register] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)
    end: Jump | Branch | Return | Leave | None = None

    @property
    def successors(self) -> tuple[Block, ...]:
        end = self.end
        return (end.target,) if isinstance(end, Jump) else (end.yes, end.no) if isinstance(end, Branch) else ()

    @property
    def last_uses(self) -> Sequence[Register]:
        match self.end:
            case Jump(_, args):
                return args
            case Branch(register) | Return(register):
                return (register,)
            case Leave(exit):
                return exit.registers
        raise AssertionError(f"{self.label} has no end")


@dataclass(eq=False)
class Procedure:
    """Its parameters are those of its first block, and it borrows them."""

    name: str
    #: The class of its result, if that is unboxed.
    returns: type | None = None
    blocks: list[Block] = field(default_factory=list)
