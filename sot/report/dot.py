"""A diagram in Graphviz's language."""

from sot.report.diagram import Box, Kind

_FILLS = {
    Kind.BREAK: "#fde3e1",
    Kind.NUMPY: "#fdf0d2",
    Kind.FUSED: "#dcf5e5",
    Kind.NATIVE: "#e0ecfd",
    Kind.VALUE: "#f1f3f5",
}


def _quoted(*lines: str) -> str:
    """A string that Graphviz shows as it stands. It reads escapes and HTML entities even between quotes."""
    plain = ("".join(c if c.isprintable() else "?" for c in line[:200]) for line in lines if line)
    return '"' + "\\n".join(x.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for x in plain) + '"'


def render(diagram: Box) -> str:
    names = {box: f"n{number}" for number, box in enumerate(diagram.walk())}
    lines = ["digraph sot {", f"  label={_quoted(diagram.title)}; labelloc=t; fontname=Helvetica;"]
    lines.append('  node [shape=box, style="rounded,filled", fontname=Helvetica, fontsize=11];')
    ends = {end for box in names for source in box.sources for end in (source, box)}

    def write(box: Box, indent: str) -> None:
        if box.children is None:
            lines.append(
                f'{indent}{names[box]} [label={_quoted(box.title, box.detail)}, fillcolor="{_FILLS[box.kind]}"];'
            )
            return
        lines.append(f"{indent}subgraph cluster_{names[box]} {{")
        lines.append(f"{indent}  label={_quoted(box.title)}; style=rounded;")
        if box in ends:
            lines.append(f"{indent}  {names[box]} [shape=point];")
        for child in box.children:
            write(child, indent + "  ")
        lines.append(f"{indent}}}")

    for box in diagram.children or ():
        write(box, "  ")
    lines += [f"  {names[source]} -> {names[box]};" for box in names for source in box.sources]
    return "\n".join([*lines, "}\n"])
