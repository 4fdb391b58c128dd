"""`np.errstate` blocks. Nodes carry the settings of those that are open."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from sot.ops import GraphBreak
from sot.variables.base import Handle, Var
from sot.variables.calls import traces
from sot.variables.constants import NONE
from sot.variables.sequences import TupleVar

if TYPE_CHECKING:
    from sot.variables.rebuild import Make, Rebuilder
    from sot.variables.tracer import Tracer

_KINDS = ("divide", "over", "under", "invalid")


class ErrstateVar(Handle):
    """Its contents are empty until it has been entered."""

    cls = np.errstate

    def __init__(self, settings: dict[str, Any]) -> None:
        super().__init__()
        self.settings = settings

    def recipe(self, out: Rebuilder) -> Make:
        settings = self.settings
        return out.once(lambda run: np.errstate(**settings))


class OpenBlocks(Handle):
    """Its contents are the blocks that are open, outermost first. An exit enters them for real."""

    def is_due(self, tr: Tracer, contents: Var) -> bool:
        return bool(contents.parts())

    def recipe(self, out: Rebuilder) -> Make:
        return out.applied(lambda *blocks: [block.__enter__() for block in blocks], out.heap[self].parts())


def start(tr: Tracer) -> None:
    tr.singletons[OpenBlocks] = blocks = OpenBlocks()
    tr.write(blocks, TupleVar(()))


def _open(tr: Tracer) -> list[Any]:
    return list(tr.read(tr.singletons[OpenBlocks]).parts())


def settings(tr: Tracer) -> tuple[tuple[str, str], ...]:
    blocks = _open(tr)
    return tuple({k: action for block in blocks for k, action in block.settings.items()}.items()) if blocks else ()


@traces(np.errstate)
def make_errstate(tr: Tracer, **given: Var) -> Var:
    actions = {kind: action.constant(tr) for kind, action in given.items()}
    if not set(actions) <= {"all", *_KINDS} or not all(
        a in (None, "ignore", "warn", "raise") for a in actions.values()
    ):
        raise GraphBreak("np.errstate is given a callback, or an action other than ignore, warn and raise")
    made = ErrstateVar({kind: action for kind in _KINDS if (action := actions.get(kind) or actions.get("all"))})
    tr.write(made, TupleVar(()))
    return made


@traces(np.errstate.__enter__)
def enter(tr: Tracer, block: Var, /) -> Var:
    if not isinstance(block, ErrstateVar) or tr.read(block).resolve(tr).parts():
        raise GraphBreak("this np.errstate was made elsewhere, or has been entered before")
    tr.write(block, TupleVar([NONE]))
    tr.write(tr.singletons[OpenBlocks], TupleVar([*_open(tr), block]))
    return NONE


@traces(np.errstate.__exit__)
def leave(tr: Tracer, block: Var, /, *error: Var) -> Var:
    if _open(tr)[-1:] != [block]:
        raise GraphBreak("this np.errstate block began before a break", hint="remove the break inside the block")
    tr.write(tr.singletons[OpenBlocks], TupleVar(_open(tr)[:-1]))
    return NONE
