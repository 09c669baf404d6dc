"""Copies of the monitor's log for people: CSV files, TensorBoard's trends and metrics.json. The log is the original."""

import csv
import re
import time
from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from fluidmodel.core.files import atomic_write
from fluidmodel.report.log import NUMBERS, Log
from fluidmodel.report.run import write_metrics

_MOST_TRENDS = 10_000  # windows that TensorBoard is given at a start
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_RETYPED = re.compile(rf"\s*(?:[-+=@'#].*|true|false|(?=.*\d)(?:{_MONTH}|[ap]m|[-+\d\s.,:/e%$€£()])+)\s*", re.I | re.S)
_INNER_FORMULA = re.compile(r'(?<=[;\t\r\n])(?=[ "]*[-+=@])')  # a spreadsheet may split cells there


def as_cell(value: Any) -> Any:
    """An apostrophe goes before text that a spreadsheet would run as a formula, or turn to a number or a date."""
    if not isinstance(value, str):
        return f"{value:.8g}" if isinstance(value, float) else value
    return "'" * bool(_RETYPED.fullmatch(value)) + _INNER_FORMULA.sub("'", value)


def write_rows(path: Path, rows: Iterable[Iterable[Any]], mode: str = "w") -> None:
    with path.open(mode, newline="", encoding="utf-8-sig") as file:  # without the mark, Excel garbles accents
        csv.writer(file).writerows(map(as_cell, row) for row in rows)


def summary(log: Log) -> dict[str, Any]:
    def counts(statement: str) -> dict[str, int]:
        return dict(map(tuple, log.query(statement)))

    return {
        "windows": log.one("SELECT count(*) FROM windows"),
        "seconds": log.one("SELECT total(seconds) FROM windows"),
        "skipped": log.one("SELECT count(*) FROM skipped"),
        "labels": counts("SELECT label, count(*) FROM windows WHERE label IS NOT NULL GROUP BY label"),
        "alarms": counts("SELECT name, count(*) FROM alarms WHERE event = 'raised' GROUP BY name"),
        "active_alarms": sorted(log.recall("alarms").get("active", {})),
    }


class Exports:
    """Written anew at each start and after any failure, so that they never lack a window or hold one twice."""

    def __init__(self, folder: Path, log: Log, labels: Sequence[str]) -> None:
        self.folder, self.log, self.labels = folder, log, labels
        self._events: Path | None = None
        self._tables: dict[str, list[tuple[Any, ...]]] = {}
        self._last_window = self._last_alarm = 0

    def update(self) -> None:
        events, self._events = self._events, None
        if events is None or not events.exists() or not (self.folder / "windows.csv").exists():
            events = self._begin()
        else:
            rows = self.log.query("SELECT * FROM windows WHERE id > ?", self._last_window).fetchall()
            write_rows(self.folder / "windows.csv", rows, "a")
        for table in ("alarms", "skipped"):
            rows = list(map(tuple, self.log.query(f"SELECT * FROM {table} ORDER BY 1, 2")))
            if rows != self._tables.get(table):
                self._export(table)
            self._tables[table] = rows
        self._append(events, self._news())
        write_metrics(self.folder, summary(self.log))
        self._events = events

    def _export(self, table: str) -> None:
        rows = self.log.query(f"SELECT * FROM {table} ORDER BY 1, 2")
        with atomic_write(self.folder / f"{table}.csv") as scratch:
            write_rows(scratch, [[column[0] for column in rows.description]])
            write_rows(scratch, rows, "a")

    def _begin(self) -> Path:
        self._export("windows")
        self._tables, board = {}, self.folder / "tensorboard"
        board.mkdir(exist_ok=True)
        for old in board.glob("events.out.tfevents.*"):
            old.unlink()
        self._last_window = max(0, self.log.one("SELECT count(*) FROM windows") - _MOST_TRENDS)
        self._last_alarm = self.log.one("SELECT max(id) FROM alarms WHERE window_id <= ?", self._last_window) or 0
        # A START makes an open TensorBoard drop what it has from the files before.
        start = Event(step=0, session_log=SessionLog(status=SessionLog.START))
        events = board / f"events.out.tfevents.{time.time_ns()}.monitor"
        self._append(events, [Event(wall_time=time.time(), file_version="brain.Event:2"), start])
        return events

    @staticmethod
    def _append(path: Path, events: Iterable[Event]) -> None:
        """At once. SummaryWriter's thread would die of a full disk, and then hang its caller."""
        with path.open("ab") as file:
            for event in events:
                RecordWriter(file).write(event.SerializeToString())

    def _news(self) -> Iterable[Event]:
        def event(row: Any, step: int, values: list[Any]) -> Event:
            return Event(
                wall_time=datetime.fromisoformat(row["time"]).timestamp(), step=step, summary=Summary(value=values)
            )

        for row in self.log.query("SELECT * FROM windows WHERE id > ?", self._last_window):
            trends = {name: row[name] for name in NUMBERS} | {"fault": row["fault"] is not None}
            trends |= {f"label/{label}": row["label"] == label for label in self.labels if row["label"] is not None}
            values = [
                Summary.Value(tag=tag, simple_value=float(value)) for tag, value in trends.items() if value is not None
            ]
            yield event(row, row["id"], values)
            self._last_window = row["id"]
        for row in self.log.query("SELECT * FROM alarms WHERE id > ?", self._last_alarm):
            if row["snapshot"] and (snapshot := self.folder / row["snapshot"]).is_file():
                image = Summary.Image(colorspace=1, encoded_image_string=snapshot.read_bytes())
                yield event(row, row["window_id"] or 0, [Summary.Value(tag=f"alarms/{row['name']}", image=image)])
            self._last_alarm = row["id"]
