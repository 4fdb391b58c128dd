"""Strings from arrays, which the graph holds as the words of `ops.texts` and makes objects of only where it must."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any

import numpy as np

from sot.graph import Op, Value
from sot.graph.guards import Applied
from sot.graph.recipes import Recipe
from sot.ops import Sym, texts
from sot.ops.signals import Unsupported
from sot.ops.views import checked_index
from sot.variables.state.base import Outcome, Structure, Var
from sot.variables.state.lessons import Lesson
from sot.variables.state.rebuild import Rebuilder
from sot.variables.state.tracer import Tracer
from sot.variables.values.constants import ConstVar
from sot.variables.values.graph_values import OperandVar
from sot.variables.values.runtime_objects import RuntimeVar

#: The most characters of a constant to search for, times the words of the string.
_MOST_COMPARED = 96


class PackedText(Structure):
    """What variables, branches, loops and exits hold. Its parts are the words."""

    def __init__(self, tr: Tracer, cls: type, words: texts.Words) -> None:
        super().__init__([tr.lift(word) for word in words])
        self.cls = cls

    def recipe(self, out: Rebuilder) -> Recipe:
        return out.call(texts.text_from, out.constant(self.cls), *map(out.of, self.items))

    def resolve(self, tr: Tracer) -> Var:
        key: Hashable = PackedText, self
        if (found := tr.g.known.get(key)) is None:
            text = texts.joined(tr.g, self.cls, [word.lower(tr) for word in self.items])
            found = tr.g.known[key] = TextItem(tr, text, self)
        resolved: Var = found
        return resolved


def packed(tr: Tracer, text: Sym) -> Var | None:
    """The tracker of a string that has been joined from words."""
    if (words := texts.words_of(text)) is None:
        return None
    var = PackedText(tr, text.cls, words)
    tr.g.known[PackedText, var] = TextItem(tr, text, var)
    return var


class TextItem(RuntimeVar):
    """A `PackedText` in use. It is an object like any other string, to all that does not know of its words."""

    def __init__(self, tr: Tracer, text: Sym, origin: PackedText) -> None:
        super().__init__(text.value)
        assert text.value.node
        tr.spare[text.value.node] = None
        self.origin, self.bits = origin, texts.bits_of(self.cls)

    def words(self, tr: Tracer) -> list[Any]:
        return [word.lower(tr) for word in self.origin.items]

    def length(self, tr: Tracer) -> Any:
        return texts.length(tr.g, self.words(tr), self.bits)

    def truth(self, tr: Tracer) -> Any:
        return texts.are_equal(self.words(tr), []) ^ True

    def recipe(self, out: Rebuilder) -> Recipe:
        return out.of(self.origin)

    def _character(self, tr: Tracer, position: Any) -> Var:
        code = texts.character_at(tr.g, self.words(tr), self.bits, position)
        if self.bits == 8:
            return tr.lift(code)
        tr.g.require(code != 0)
        return PackedText(tr, str, [code])

    def get_item(self, tr: Tracer, key: Var) -> Outcome:
        """A NUL within a string is rare, and words cannot end in one, so that is left to a side exit."""
        words, bits, cls = self.words(tr), self.bits, str if self.bits > 8 else bytes
        if key.cls in (int, np.intp) and isinstance(key, OperandVar):
            with suppress(Unsupported):
                return self._character(tr, checked_index(tr.g, key.lower(tr), self.length(tr)))
        if key.cls is slice:
            start, stop, step = (part.resolve(tr) for part in key.parts())
            if (size := _small_index(stop)) and step.cls is type(None) and _is_start(start):
                kept = texts.prefix(words, size * bits)
                is_sound = (texts.bits_at(words, (size - 1) * bits, bits) != 0) | texts.are_equal(kept, words)
                if is_sound is not False:
                    tr.g.require(is_sound)
                    return PackedText(tr, cls, kept)
        return super().get_item(tr, key)

    def _codes(self, part: Var) -> list[int] | None:
        """Those of a constant of the same kind, if it has no NUL and comparing it everywhere takes few nodes."""
        if not (isinstance(part, ConstVar) and part.cls is (str if self.bits > 8 else bytes)):
            return None
        codes = list(map(ord, part.value) if part.cls is str else part.value)
        return codes if all(codes) and len(codes) * len(self.origin.items) <= _MOST_COMPARED else None

    def contains(self, tr: Tracer, item: Var) -> Any:
        codes = self._codes(item)
        return super().contains(tr, item) if codes is None else texts.contains(self.words(tr), self.bits, codes)

    def has_end(self, tr: Tracer, method: str, end: Var) -> Any:
        """`startswith` or `endswith`. None where that takes the object."""
        if (codes := self._codes(end)) is None:
            return None
        if method == "endswith":
            return texts.ends_with(tr.g, self.words(tr), self.bits, codes)
        size = len(codes) * self.bits
        return texts.are_equal(texts.prefix(self.words(tr), size), texts.words_from(end.constant(tr), -(-size // 64)))


def _small_index(var: Var) -> int | None:
    return var.value if isinstance(var, ConstVar) and var.cls is int and 0 <= var.value <= texts.WIDEST else None


def _is_start(var: Var) -> bool:
    return var.cls is type(None) or _small_index(var) == 0


def _word(text: str | bytes, count: int, index: int) -> int:
    return texts.words_from(text, count)[index]


def _words_beside(tr: Tracer, var: Var, other: TextItem) -> texts.Words | None:
    """Those of a string of the same kind as `other`, as far as comparing the two needs them."""
    count = len(other.origin.items)
    if not issubclass(var.cls, str if other.bits > 8 else bytes):
        return None
    if isinstance(var, TextItem):
        return var.words(tr)
    if isinstance(var, ConstVar) and var.cls in (str, bytes):
        return texts.words_from(var.value, count)
    if isinstance(var, RuntimeVar) and var.source:
        real = tr.real[var.source]
        sources = [Applied(var.source, _word, f"word {k} of {var.source}", (count, k)) for k in range(count + 1)]
        return [tr.wrap(_word(real, count, k), source).lower(tr) for k, source in enumerate(sources)]
    return None


def compared(tr: Tracer, fn: Callable[[Any, Any], Any], a: Var, b: Var) -> Var | None:
    """A comparison, if one side has words and the other can have."""
    item = next((x for x in (a, b) if isinstance(x, TextItem)), None)
    if item is None:
        return None
    first, second = (_words_beside(tr, x, item) for x in (a, b))
    return None if first is None or second is None else tr.lift(texts.compare(tr.g, fn, first, second, item.bits))


def review(tr: Tracer) -> None:
    """NumPy makes an object of an item more quickly than its words do, so it must where every iteration needs one."""
    if not any(node.fn is texts.text_from for node in tr.spare):
        return
    nodes = list(tr.g.graph.body.walk())
    used = {x for node in nodes if not node.blocks and node not in tr.spare for x in node.reads()}
    used |= {x for node in nodes for block in node.blocks for x in block.results if isinstance(x, Value)}
    for node in (each for loop in nodes if loop.op is Op.LOOP for each in loop.blocks[0].nodes):
        if node.fn is texts.text_from and node.output in used:
            bits = texts.bits_of(node.as_call.args[0])
            if (Lesson.WHOLE_TEXT, bits) not in tr.lessons:
                tr.learn(Lesson.WHOLE_TEXT, bits)
