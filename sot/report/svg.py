"""A diagram as SVG for the page, whose style sheet colours it."""

import os
from collections.abc import Iterator

from sot.report.diagram import Box, Kind
from sot.report.layout import Shape, lay_out, shortened
from sot.report.markup import Markup, line_key, tag

#: A larger picture could not be read, and would take long to lay out.
_MOST_BOXES = 1500


def render(diagram: Box) -> Markup:
    count = sum(1 for _ in diagram.walk())
    if count > _MOST_BOXES:
        return tag("p.note", f"This graph has {count} operations, and at most {_MOST_BOXES} are drawn. See its text.")
    if not diagram.children:
        return Markup()
    shape = lay_out(diagram)
    size = {"width": shape.width, "viewBox": f"0 14 {shape.width:.0f} {shape.height - 14:.0f}"}
    return tag("svg", _contents(shape), role="img", aria_label=f"The graph of {diagram.title}", **size)


def _contents(group: Shape) -> Iterator[Markup]:
    yield tag("path.arrows", d="".join(part for shape in group.inside for part in _arrows(shape)))
    yield from (_drawn(shape, shape.box) for shape in group.inside if shape.box)


def _arrows(shape: Shape) -> Iterator[str]:
    """Those that arrive at the shape. They bend only between layers, where there are no boxes."""
    top, bottom = shape.band
    if shape.box is None:
        yield f"M{shape.x:.0f} {top:.0f}V{bottom:.0f}"
    sources = sorted(shape.above, key=lambda source: source.x)
    step = min(14.0, shape.width / (len(sources) + 1))
    for k, source in enumerate(sources):
        x, leaves = shape.x + step * (k - (len(sources) - 1) / 2), source.band[1]
        if shape.inside and abs(source.x - shape.x) < shape.width / 2 - 12:
            x = source.x
        start, end = source.y + source.height if source.box else leaves, shape.y if shape.box else top
        arrives = top - 4 if shape.box else top
        middle = (leaves + arrives) / 2
        yield f"M{source.x:.0f} {start:.0f}V{leaves:.0f}C{source.x:.0f} {middle:.0f} {x:.0f} {middle:.0f} "
        yield f"{x:.0f} {arrives:.0f}V{end:.0f}" + ("m-3 -4l3 4l3 -4" if shape.box else "")


def _drawn(shape: Shape, box: Box) -> Markup:
    where = box.location
    place = {"transform": f"translate({shape.x - shape.width / 2:.0f} {shape.y:.0f})"}
    frame = tag("rect", width=shape.width, height=shape.height, rx=11 if box.kind is Kind.VALUE else 6)
    if shape.inside:
        return tag(f"g.group.{box.kind.value}", frame, tag("text", box.title, x=10, y=17), _contents(shape), **place)
    tip = [box.title, box.detail, f"{os.path.basename(where.filename)}:{where.lineno}" if where else ""]
    return tag(
        f"g.box.{box.kind.value}",
        tag("title", "\n".join(filter(None, tip))),
        frame,
        tag("text", shortened(box.title), x=shape.width / 2, y=15),
        tag("text.detail", shortened(box.detail), x=shape.width / 2, y=29) if box.detail else None,
        data_line=line_key(where.filename, where.lineno) if where else None,
        **place,
    )
