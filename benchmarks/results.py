"""The measurements of `compare` as a table and a chart."""

import dataclasses
import json
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Row:
    suite: str
    name: str
    engine: str
    scale: float
    status: str
    detail: str = ""
    #: Seconds: NumPy's best call, the engine's best call, and its first call with empty caches.
    numpy: float = 0
    time: float = 0
    first: float = 0
    #: The first call of a new process that finds the disk cache filled.
    restart: float = 0
    whole: bool = True

    @property
    def ratio(self) -> float:
        """An engine that fails counts as 1, since its user would stay with NumPy."""
        return self.numpy / self.time if self.status == "ok" else 1

    @property
    def cell(self) -> str:
        if self.status != "ok":
            return self.status
        return f"{self.ratio:.{2 if self.ratio < 10 else 1 if self.ratio < 100 else 0}f}{'*' * (not self.whole)}"

    def __str__(self) -> str:
        times = f"x  {self.time * 1e3:.3f} ms, first call {self.first:.2f} s" if self.status == "ok" else self.detail
        return f"{self.name:22} {self.engine:15} size x{self.scale:<3g}{self.cell:>9}{' ' * (not self.time)}{times}"


Grid = dict[str, dict[str, Row]]


def _grids(rows: list[Row]) -> Iterator[tuple[str, Grid]]:
    grids: dict[str, Grid] = {}
    for row in rows:
        grids.setdefault(f"{row.suite}, size x{row.scale:g}", {}).setdefault(row.name, {})[row.engine] = row
    yield from grids.items()


def _against_peers(grid: Grid) -> Iterator[str]:
    """Compares the engines' own times, so that NumPy's noise does not enter."""
    others = {engine for each in grid.values() for engine in each} - {"sot"}
    for title, peers in (("`numba.njit`", {"numba"}), ("the fastest peer", others)):
        leads = {
            name: min(times) / each["sot"].time
            for name, each in grid.items()
            if "sot" in each and each["sot"].time
            if (times := [row.time for engine, row in each.items() if engine in peers and row.time])
        }
        if leads:
            worst = min(leads, key=leads.__getitem__)
            mean = statistics.geometric_mean(leads.values())
            yield f"- Against {title}, on {len(leads)}: {mean:.2f}x on the mean, worst {leads[worst]:.2f}x ({worst})."


def _growth(rows: list[Row]) -> Iterator[str]:
    """How sot's time grows with the work, beside NumPy's."""
    ours = [row for row in rows if row.engine == "sot" and row.time]
    usual = {row.name: row for row in ours if row.scale == 1}
    for title, grid in _grids([row for row in ours if row.scale != 1 and row.name in usual]):
        pairs = {name: (usual[name], each["sot"]) for name, each in grid.items()}
        plain = statistics.geometric_mean(large.numpy / small.numpy for small, large in pairs.values())
        jitted = statistics.geometric_mean(large.time / small.time for small, large in pairs.values())
        worst = max(pairs, key=lambda name: pairs[name][0].ratio / pairs[name][1].ratio)
        small, large = pairs[worst]
        yield (
            f"- {title}: sot's time grows {jitted:.1f}x on the mean, and NumPy's {plain:.1f}x. The lead shrinks most"
            f" for {worst}, from {small.cell} to {large.cell}."
        )


def table(rows: list[Row]) -> str:
    lines = []
    for title, grid in _grids(rows):
        columns = {engine: [each[engine] for each in grid.values()] for engine in next(iter(grid.values()))}
        good = [[row for row in column if row.time] for column in columns.values()]
        cells = [["", "NumPy, ms", *columns], ["---"] + ["---:"] * (len(columns) + 1)]
        for name, each in grid.items():
            plain = min((row.numpy for row in each.values() if row.time), default=0)
            cells.append([name, f"{plain * 1e3:.1f}", *(row.cell for row in each.values())])
        means = (statistics.geometric_mean(row.ratio for row in column) for column in columns.values())
        cells.append(["**mean**", "", *(f"**{mean:.2f}**" for mean in means)])
        cells.append(["correct", "", *(f"{len(column)}/{len(grid)}" for column in good)])
        firsts = (f"{statistics.median(row.first for row in column):.2f}" if column else "" for column in good)
        cells.append(["median first call, s", "", *firsts])
        restarts = [statistics.median(row.restart for row in column) if column else 0 for column in good]
        if any(restarts):
            cells.append(["with a warm disk cache, s", "", *(f"{each:.2f}" if each else "" for each in restarts)])
        lines += [f"### {title}", "", *(f"| {' | '.join(line)} |" for line in cells), "", *_against_peers(grid), ""]
    return "\n".join([*lines, *_growth(rows)])


def _chart(rows: list[Row], path: Path) -> None:
    import matplotlib.pyplot as plt

    plt.rcParams["svg.fonttype"] = "none"
    grids = list(_grids([row for row in rows if row.scale == rows[0].scale]))
    figure, panels = plt.subplots(1, len(grids), figsize=(6 * len(grids), 6), squeeze=False, layout="constrained")
    for panel, (title, grid) in zip(panels[0], grids):
        names = sorted(grid, key=lambda name: next(iter(grid[name].values())).ratio)
        for engine, marker in zip(grid[names[0]], "osD^v<>"):
            points = [(grid[name][engine].ratio, k) for k, name in enumerate(names) if grid[name][engine].time]
            if points:
                ours = engine == "sot"
                colour = f"C{list(grid[names[0]]).index(engine)}"
                panel.scatter(*zip(*points), 60 if ours else 22, colour, marker=marker, label=engine, zorder=3 - ours)
        panel.set(
            xscale="log", yticks=range(len(names)), yticklabels=names, title=title, xlabel="times as fast as NumPy"
        )
        panel.axvline(1, color="grey")
        panel.grid(alpha=0.25)
        panel.legend(loc="lower right")
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def save(rows: list[Row], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "results.json").write_text(json.dumps([dataclasses.asdict(row) for row in rows], indent=0))
    (folder / "results.md").write_text(table(rows))
    _chart(rows, folder / "results.svg")
