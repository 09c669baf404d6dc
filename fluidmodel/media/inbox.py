"""The files that a camera has finished writing to a folder."""

import os
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fluidmodel.media.sources import videos_under

Version = tuple[int, int]  # a file's size, and when it was modified in nanoseconds


def printable(text: str) -> str:
    """A file name's stray bytes and control characters as escapes."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


@dataclass(frozen=True)
class Arrival:
    path: Path
    name: str  # within the folder
    version: Version
    growing: bool = False

    def is_unchanged(self) -> bool:
        with suppress(OSError):
            return _version(self.path.stat()) == self.version
        return False


def _version(status: os.stat_result) -> Version:
    return status.st_size, status.st_mtime_ns


class Inbox:
    """A folder, or one file. A file is ready once it has not changed for `settle` seconds.

    One that goes on growing is offered every `patience` seconds, for the part that is there.
    """

    def __init__(self, source: Path, settle: float, patience: float) -> None:
        self.source, self.settle, self.patience = source, settle, patience
        self.present: dict[str, Version] = {}  # all that were there at the last look
        self.last_change = time.monotonic()
        self._waiting: dict[str, tuple[Version, float, float]] = {}  # since when unchanged, and since when offered
        self._first_look = True

    @property
    def is_waiting(self) -> bool:
        return bool(self._waiting)

    def look(self, done: Mapping[str, Version]) -> list[Arrival]:
        """Those that are ready, and are not in `done` as they now are."""
        now, waiting, paths, self.present = time.monotonic(), {}, {}, {}
        for path in videos_under(self.source) if self.source.is_dir() else [self.source]:
            name = printable(path.name if path == self.source else path.relative_to(self.source).as_posix())
            with suppress(OSError):  # it was taken away meanwhile
                status, paths[name] = path.stat(), path
                self.present[name] = _version(status)
                if done.get(name) == _version(status) or not path.is_file():
                    continue
                version, since, offered = self._waiting.get(name, (None, now, now))
                if version != _version(status):
                    # A file server's clock may differ from ours, so it is trusted only for what was there at the start.
                    age = max(0, time.time() - max(status.st_mtime, status.st_ctime)) if self._first_look else 0
                    since, self.last_change = now - age, now
                waiting[name] = _version(status), since, offered
        self._waiting, self._first_look = waiting, False

        # Files that come together are taken together, so that they are taken in order.
        quiet = [now - since for _, since, _ in waiting.values()] or [0]
        together = min(quiet) >= self.settle or max(quiet) >= 3 * self.settle
        arrivals = []
        for name, (version, since, offered) in waiting.items():
            growing = now - since < self.settle
            if now - offered > self.patience if growing else together:
                arrivals.append(Arrival(paths[name], name, version, growing))
                waiting[name] = version, since, now
        return arrivals
