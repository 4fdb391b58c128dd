"""Writes the files of a report. Nothing that the user named can steer one outside the folder."""

import os
from dataclasses import replace
from pathlib import Path

from sot.report import page
from sot.report.record import Record, record_of
from sot.report.summary import Summary
from sot.runtime.cache import Entry

#: Only a text that the page shows is kept once its file is written.
_ON_THE_PAGE = ("before.txt", "after.txt", "py")


class Folder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).absolute()
        self.records: list[Record] = []
        self.path.mkdir(parents=True, exist_ok=True)
        self.index = self.path / "index.html"
        if self.index.exists() and not self.index.is_symlink():
            with self.index.open("rb") as file:
                if page.SIGNATURE.encode() not in file.read(1000):
                    raise FileExistsError(
                        f"{self.index} is not a report of sot's, and would be lost: use another folder"
                    )

    def add(self, entry: Entry) -> bool:
        """Writes the files of a trace, and returns whether it is news: a full cache falls back again and again."""
        if not entry.origin.seconds and any(known.breaks == entry.trace.causes for known in self.records):
            return False
        record = record_of(entry, len(self.records) + 1)
        for suffix, text in record.texts.items():
            self._write(f"{record.stem}.{suffix}", text)
        texts = {suffix: text if suffix in _ON_THE_PAGE else "" for suffix, text in record.texts.items()}
        self.records.append(replace(record, texts=texts))
        return True

    def write_index(self, summary: Summary | None = None) -> Path:
        self._write(self.index.name, page.render(self.records, summary, links=True))
        return self.index

    def _write(self, name: str, text: str) -> None:
        """By renaming, so that a reader never sees half a file, and a link is replaced instead of followed."""
        partial = self.path / f".{os.urandom(8).hex()}.partial"
        try:
            with partial.open("x", encoding="utf-8", errors="backslashreplace") as file:
                file.write(text)
            partial.replace(self.path / name)
        finally:
            partial.unlink(missing_ok=True)
