"""The share of the CPUs that Linux's control groups, of version 1 or 2, allow this process."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath


def cpu_quota(system: Path = Path("/")) -> float:
    """In CPUs, the least of its own group's and of every group above that. It is infinite if there is none."""
    return min(map(_quota, _folders(system)), default=math.inf)


def _quota(folder: Path) -> float:
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        # Version 2 says "max" for no quota, and version 1 says -1.
        with suppress(OSError, ValueError):
            quota, period = (int(word) for name in names for word in (folder / name).read_bytes().split())
            return quota / period if quota > 0 else math.inf
    return math.inf


@cache
def _folders(system: Path) -> set[Path]:
    # A container has its own group at the usual place, even if it hides /proc.
    folders = {system / "sys/fs/cgroup", system / "sys/fs/cgroup/cpu"}
    groups = dict(_groups(system))
    for kind, root, mount_point in _mounts(system):
        group = groups.get(kind, root)
        # A mount may show only a part of the hierarchy, and the group may lie outside that.
        below = group.relative_to(root) if group.is_relative_to(root) and ".." not in group.parts else PurePosixPath()
        folders.update(system / mount_point.relative_to("/") / level for level in (below, *below.parents))
    return folders


def _groups(system: Path) -> Iterator[tuple[str, PurePosixPath]]:
    """The process's group in each hierarchy that may limit the CPU, by the type of its file system."""
    for line in _lines(system / "proc/self/cgroup"):
        if found := re.fullmatch(r"\d+:(|(?:[^:]*,)?cpu(?:,[^:]*)?):(.*)", line):
            yield "cgroup" if found[1] else "cgroup2", PurePosixPath(found[2])


def _mounts(system: Path) -> Iterator[tuple[str, PurePosixPath, PurePosixPath]]:
    """For each mount of such a hierarchy, its type, the group at its top, and where it is."""
    for line in _lines(system / "proc/self/mountinfo"):
        found = re.fullmatch(r"\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S+ (\S+)", line)
        if found and (found[3] == "cgroup2" or "cpu" in found[4].split(",")):
            yield found[3], _unescaped(found[1]), _unescaped(found[2])


def _unescaped(path: str) -> PurePosixPath:
    return PurePosixPath(re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), path))


def _lines(path: Path) -> list[str]:
    try:
        return path.read_text("utf-8", "surrogateescape").splitlines()
    except OSError:
        return []
