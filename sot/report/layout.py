"""Places a diagram's boxes in layers from the top down, each group on its own, with a free lane for every arrow."""

from __future__ import annotations

import statistics
from dataclasses import dataclass, field

from sot.report.diagram import Box, Kind

#: In pixels: the width of a character of a title and of a detail, the gaps between boxes, and a group's margins.
_TITLE, _DETAIL, _ACROSS, _DOWN, _MARGIN, _HEADER = 7.3, 6.1, 12, 20, 10, 26
_LONGEST = 28
_SWEEPS = 4


@dataclass(eq=False)
class Shape:
    """A box, or with none a lane through a layer. `x` is its middle and `y` its top, within its group."""

    box: Box | None
    width: float = 0
    height: float = 0
    x: float = 0
    y: float = 0
    layer: int = 0
    above: list[Shape] = field(default_factory=list)
    below: list[Shape] = field(default_factory=list)
    inside: list[Shape] = field(default_factory=list)
    #: Whether it is an input, or stands in a group for one. These sit just above their first use.
    floats: bool = False
    #: Where its layer begins and ends.
    band: tuple[float, float] = (0, 0)


def shortened(text: str) -> str:
    return text if len(text) <= _LONGEST else "…" + text[1 - _LONGEST :]


def lay_out(box: Box, details: bool = True) -> Shape:
    """Boxes in a kernel go without their types, which mostly repeat."""
    title = _TITLE * len(shortened(box.title))
    if not box.children:
        box = box if details else Box(box.title, box.kind, "", box.location)
        return Shape(box, max(title, _DETAIL * len(shortened(box.detail))) + 20, 36 if box.detail else 22)
    shapes = _connected(box)
    layers = _layered(shapes)
    _spread(layers)
    inside = [shape for layer in layers for shape in layer]
    left = min(shape.x - shape.width / 2 for shape in inside)
    span = max(shape.x + shape.width / 2 for shape in inside) - left
    width, y = max(span, title) + 2 * _MARGIN, float(_HEADER)
    for layer in layers:
        height = max(shape.height for shape in layer)
        for shape in layer:
            shape.x += (width - span) / 2 - left
            shape.y, shape.band = y + (height - shape.height) / 2, (y, y + height)
        y += height + _DOWN
    return Shape(box, width, y - _DOWN + _MARGIN, inside=inside)


def _connected(group: Box) -> list[Shape]:
    """The shapes of a group's children. An arrow to or from something inside a child is drawn for that child."""
    children = group.children or []
    shapes = {child: lay_out(child, details=group.kind is not Kind.FUSED) for child in children}
    owners = {inner: shapes[child] for child in children for inner in child.walk()}
    ports: list[Shape] = []
    for child, shape in shapes.items():
        shape.floats = child.kind is Kind.VALUE and not child.sources and bool(child.detail)
        for source in (source for inner in child.walk() for source in inner.sources):
            if source not in owners:
                owners[source] = lay_out(Box(source.gives or source.title, Kind.VALUE))
                owners[source].floats = True
                ports.append(owners[source])
            if owners[source] is not shape and owners[source] not in shape.above:
                shape.above.append(owners[source])
                owners[source].below.append(shape)
    return [*ports, *shapes.values()]


def _layered(shapes: list[Shape]) -> list[list[Shape]]:
    """The shapes come in an order in which arrows point forward. Groups, and the end, also keep their order."""
    latest, deepest = -1, -1
    for shape in shapes:
        assert shape.box
        shape.layer = max((other.layer + 1 for other in shape.above), default=0)
        if shape.inside and shape.box.kind is not Kind.VALUE:
            shape.layer = latest = max(shape.layer, latest + 1)
        elif shape is shapes[-1] and not shape.inside:
            shape.layer = deepest + 1
        deepest = max(deepest, shape.layer)
    for shape in reversed(shapes):
        if shape.below and not shape.inside and all(other.floats for other in shape.above):
            shape.layer = min(other.layer for other in shape.below) - 1
    layers: list[list[Shape]] = [[] for _ in range(deepest + 1)]
    for shape in shapes:
        layers[shape.layer].append(shape)
        # All the arrows from one shape share a lane.
        targets, end = shape.below, shape
        shape.below = []
        for target in sorted(targets, key=lambda target: target.layer):
            while end.layer < target.layer - 1:
                end.below.append(Shape(None, layer=end.layer + 1, above=[end]))
                end = end.below[-1]
                layers[end.layer].append(end)
            end.below.append(target)
            target.above[target.above.index(shape)] = end
    return [layer for layer in layers if layer]


def _spread(layers: list[list[Shape]]) -> None:
    """Moves each shape towards its neighbours in the layer before, going down and up in turn."""
    for sweep in range(2 * _SWEEPS + 1):
        for layer in layers[:: -1 if sweep % 2 else 1]:
            for shape in layer:
                near = (shape.below if sweep % 2 else shape.above) or (shape.below if sweep else [])
                shape.x = statistics.fmean(other.x for other in near) if near else shape.x
            layer.sort(key=lambda shape: shape.x)
            _separate(layer)


def _separate(layer: list[Shape]) -> None:
    """Ends overlaps with the least movement, by pooling neighbours that push each other."""
    offsets = [0.0]
    for left, right in zip(layer, layer[1:]):  # noqa: RUF007
        offsets.append(offsets[-1] + (left.width + right.width) / 2 + _ACROSS)
    pools: list[tuple[float, int]] = []
    for shape, offset in zip(layer, offsets):
        total, count = shape.x - offset, 1
        while pools and pools[-1][0] / pools[-1][1] > total / count:
            pushed = pools.pop()
            total, count = total + pushed[0], count + pushed[1]
        pools.append((total, count))
    starts = (total / count for total, count in pools for _ in range(count))
    for shape, offset, start in zip(layer, offsets, starts):
        shape.x = start + offset
