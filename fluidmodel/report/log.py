"""The monitor's log: one SQLite file, which also holds all that is needed to go on (docs/formats.md)."""

import json
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from fluidmodel.core.errors import CannotWrite, FluidModelError
from fluidmodel.core.files import atomic_write
from fluidmodel.report.run import Run

LOG_NAME, SNAPSHOTS, LOG_VERSION = "monitor.sqlite", "snapshots", 1
_LOCK = "monitor.lock"
_APPLICATION = int.from_bytes(b"flmd")
MEASURED = (
    "peak_period",
    "mean_period",
    "apparent_period",
    "direction",
    "travel_direction",
    "spread",
    "white_water",
    "shake",
    "wavelength",
    "phase_speed",
    "median_depth",
    "current_east",
    "current_north",
    "flow_speed",
    "wave_height",
)
NUMBERS = (*MEASURED, "probability", "novelty", "surprise")
_SCHEMA = f"""
BEGIN;
CREATE TABLE windows (
    id INTEGER PRIMARY KEY, time TEXT NOT NULL, seconds REAL NOT NULL, file TEXT NOT NULL, start REAL NOT NULL,
    time_source TEXT NOT NULL, fault TEXT, flags TEXT, label TEXT,
    {", ".join(f"{name} REAL" for name in (*NUMBERS, *(f"{name}_uncertainty" for name in MEASURED)))}
);
CREATE TABLE alarms (
    id INTEGER PRIMARY KEY, time TEXT NOT NULL, window_id INTEGER, kind TEXT NOT NULL, name TEXT NOT NULL,
    event TEXT NOT NULL, message TEXT NOT NULL, snapshot TEXT
);
CREATE TABLE skipped (file TEXT NOT NULL, start REAL NOT NULL, reason TEXT NOT NULL, PRIMARY KEY (file, start));
CREATE TABLE files (
    name TEXT PRIMARY KEY, size INTEGER, modified INTEGER, mark INTEGER, stamp REAL, time REAL, time_source TEXT,
    done REAL NOT NULL, finished INTEGER NOT NULL
);
CREATE INDEX files_by_mark ON files (mark);
CREATE INDEX files_by_stamp ON files (stamp);
CREATE TABLE state (key TEXT PRIMARY KEY, value TEXT NOT NULL);
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {LOG_VERSION};
COMMIT;
"""


class LastingRun(Run):
    """A folder that the next monitor goes on with, and that only one holds at a time."""

    def _claim(self, config: str) -> None:
        log = self.folder / LOG_NAME
        if not log.exists():
            self._refuse_results()
        try:  # the system frees this lock however the process ends
            self._lock = sqlite3.connect(self.folder / _LOCK, timeout=1, isolation_level=None)
            self._lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE;")
        except sqlite3.Error as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise FluidModelError(f"Cannot write in {self.folder}: {error}. Choose another output_dir.") from error
            raise FluidModelError(
                f"Another monitor is already writing {log}. Stop it, or choose another output_dir."
            ) from error
        self.keep = log.exists()
        if not self.keep:
            log.touch()  # first, since it marks the folder as a monitor's
        self.config = config

    def begin(self) -> None:
        """From here on, a failure leaves the folder."""
        for folder in (self.folder, self.folder / SNAPSHOTS):
            for scratch in folder.glob(f".{'[0-9a-f]' * 32}.part"):  # of a monitor that was killed
                scratch.unlink()
        self.keep = True
        with atomic_write(self.folder / "config.yaml") as scratch:
            scratch.write_text(self.config, encoding="utf-8")

    def __exit__(self, failure: type[BaseException] | None, *rest: object) -> None:
        self._lock.close()
        if not self.keep:
            (self.folder / _LOCK).unlink()
        super().__exit__(failure, *rest)


def utc(seconds: float) -> str:
    return datetime.fromtimestamp(round(seconds, 3), UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


class Log:
    def __init__(self, path: Path) -> None:
        self.path = path
        with self._explained():
            self._base = sqlite3.connect(path, isolation_level=None)
            self._base.row_factory = sqlite3.Row
            version, application = (self.one(f"PRAGMA {name}") for name in ("user_version", "application_id"))
            empty = not self.one("SELECT count(*) FROM sqlite_master")
            if not empty and application != _APPLICATION:
                raise FluidModelError(f"{path} is another program's database. Choose a new output_dir.")
            if version > LOG_VERSION:
                raise FluidModelError(
                    f"{path} has format version {version}, and this release reads version {LOG_VERSION}. "
                    "Upgrade fluidmodel."
                )
            # Readers never hold the monitor up, and the one file is whole after each window.
            self._base.executescript("PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 1;" + _SCHEMA * empty)

    def close(self) -> None:
        self._base.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            raise CannotWrite(f"Cannot write {self.path}: {error}. Free some space, or close what holds it.") from error
        except sqlite3.DatabaseError as error:
            raise FluidModelError(
                f"{self.path} is damaged: {error}. Restore it, or choose a new output_dir."
            ) from error

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All that is written within is kept, or none of it."""
        with self._explained(), self._base:
            self._base.execute("BEGIN IMMEDIATE")
            yield

    def query(self, statement: str, *values: Any) -> sqlite3.Cursor:
        with self._explained():
            return self._base.execute(statement, values)

    def one(self, statement: str, *values: Any) -> Any:
        rows = self.query(statement, *values).fetchall()
        return rows[0][0] if rows else None

    def put(self, table: str, row: Mapping[str, Any]) -> None:
        """The table and the keys are ours. Users' text is only ever among the values."""
        self.query(f"REPLACE INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})", *row.values())

    def recall(self, key: str) -> dict[str, Any]:
        return json.loads(self.one("SELECT value FROM state WHERE key = ?", key) or "{}")

    def keep(self, **values: Mapping[str, Any]) -> None:
        for key, value in values.items():
            self.put("state", {"key": key, "value": json.dumps(value, separators=(",", ":"))})
