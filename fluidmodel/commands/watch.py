"""From a camera's files to rows of the log. Each step is one transaction, and starts from what the log holds."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from operator import itemgetter
from pathlib import Path
from statistics import median
from typing import Any

import torch

from fluidmodel.commands.examining import Examiner, Finding
from fluidmodel.commands.schemas import MonitorConfig
from fluidmodel.core.errors import FluidModelError
from fluidmodel.core.files import atomic_write
from fluidmodel.media.images import write_picture
from fluidmodel.media.inbox import Arrival, Version, printable
from fluidmodel.media.reading import VideoReader
from fluidmodel.media.recordings import Clock, identify, time_in_name
from fluidmodel.media.sources import natural_order
from fluidmodel.report.log import SNAPSHOTS, Log, utc
from fluidmodel.seastate.alarms import Alarm, Alarms, Limits
from fluidmodel.seastate.faults import Reference

_INTERVALS = 7  # between clips, that tell the camera's pace
_SITE_KEYS = ("region", "metres_per_pixel", "control_points", "camera")


@dataclass
class Entry:
    """A row of the table `files`."""

    name: str
    size: int
    modified: int
    mark: int | None = None
    stamp: float | None = None  # the time in its metadata
    time: float | None = None
    time_source: str = "estimate"
    done: float = 0.0  # seconds
    finished: bool = False

    @property
    def version(self) -> Version:
        return self.size, self.modified


@dataclass
class Pace:
    """When the camera's clips have come, by their own times."""

    intervals: list[float] = field(default_factory=list)
    start: float | None = None  # of the last clip
    end: float = 0.0  # of the last window
    seconds: float = 0.0  # its length

    def allowed(self, window: float) -> float:
        """Seconds from one clip to the next, past which one is missing."""
        usual = max(median(self.intervals or [0]), self.end - (self.start or self.end)) or window
        return usual + max(usual / 2, self.seconds or window)


def windows(done: float, seconds: float, window: float, fps: float, *, whole: bool) -> Iterator[tuple[float, float]]:
    """Starts and lengths. Under half a window at the end joins the one before, so it is left if more may follow."""
    first, count, length = round(done * fps), round(seconds * fps), max(1, round(window * fps))
    while count - first >= 1.5 * length:
        yield first / fps, length / fps
        first += length
    if whole and first < count:
        yield first / fps, (count - first) / fps


class Watch:
    def __init__(
        self,
        config: MonitorConfig,
        log: Log,
        examiner: Examiner,
        limits: Limits,
        clock: Clock,
        publish: Callable[[list[str]], None],
    ) -> None:
        self.config, self.log, self.examiner, self.limits, self.clock = config, log, examiner, limits, clock
        self.folder, self.publish = log.path.parent, publish
        # Files that could not be opened are not finished, so each start tries them again.
        finished = log.query("SELECT name, size, modified FROM files WHERE finished")
        self.done: dict[str, Version] = {name: (size, modified) for name, size, modified in finished}

    def take(self, arrivals: list[Arrival], present: Mapping[str, Version]) -> None:
        """In the order of their times. One that has none follows those whose names come before its own."""
        arrivals = sorted(arrivals, key=lambda one: [natural_order(Path(f"{part}.x")) for part in one.name.split("/")])
        entries = [self._entry(arrival, present) for arrival in arrivals]
        stamps, queue, latest = Counter(entry.stamp for entry, _ in entries), [], 0.0
        for arrival, (entry, problem) in zip(arrivals, entries, strict=True):
            problem = self._date(entry, stamps) or problem
            latest = max(latest, entry.time or 0)
            queue.append((entry.time or latest, arrival, entry, problem))
        for _, arrival, entry, problem in sorted(queue, key=itemgetter(0)):
            if arrival.growing or arrival.is_unchanged():
                self._take(arrival, entry, problem)

    def _entry(self, arrival: Arrival, present: Mapping[str, Version]) -> tuple[Entry, str | None]:
        """A file that has grown, or was renamed or moved, goes on from where it was."""
        entry = Entry(arrival.name, *arrival.version)
        try:
            entry.mark, entry.stamp = identify(arrival.path, self.clock)
        except (FluidModelError, ValueError) as error:
            known = self._before(entry) or entry
            return replace(known, size=entry.size, modified=entry.modified, finished=False), str(error)
        likeliest = "SELECT * FROM files WHERE mark = ? AND done ORDER BY name != ?, modified != ?, rowid DESC LIMIT 20"
        rows = self.log.query(likeliest, entry.mark, entry.name, entry.modified)
        for known in (Entry(*row) for row in rows.fetchall()):
            if known.stamp in (None, entry.stamp) and self._continues(entry, known, present):
                return replace(entry, time=known.time, time_source=known.time_source, done=known.done), None
        return entry, None

    def _before(self, entry: Entry) -> Entry | None:
        """The last file of this name, if it is unchanged or has grown."""
        row = self.log.query("SELECT * FROM files WHERE name = ?", entry.name).fetchone()
        return Entry(*row) if row and (entry.size > row["size"] or Entry(*row).version == entry.version) else None

    def _continues(self, entry: Entry, known: Entry, present: Mapping[str, Version]) -> bool:
        """Whether two files with one first picture are one recording. A dark or frozen camera repeats that picture."""
        if entry.name == known.name and self._before(entry):
            return True
        with suppress(FluidModelError):
            one, other = (time_in_name(file.name, self.clock, entry.modified / 1e9) for file in (entry, known))
            if one is not None and other is not None and (one == other or known.finished):
                return one == other
        if present.get(known.name) == known.version:
            return False
        fault = self.log.one("SELECT fault FROM windows WHERE file = ? ORDER BY id DESC LIMIT 1", known.name)
        return entry.version == known.version or not (fault and known.finished)

    def _date(self, entry: Entry, stamps: Counter[float | None]) -> str | None:
        """A recorder that cuts one stream into clips gives them all the same metadata, which then tells nothing."""
        if entry.done:
            return None
        others = self.log.one("SELECT count(*) FROM files WHERE stamp = ? AND name != ?", entry.stamp, entry.name)
        if entry.stamp is not None and stamps[entry.stamp] + others == 1:
            entry.time, entry.time_source = entry.stamp, "metadata"
        if entry.time is None or self.config.timezone is not None:
            try:
                if (named := time_in_name(entry.name, self.clock, entry.modified / 1e9)) is not None:
                    entry.time, entry.time_source = named, "name"
            except FluidModelError as error:
                return str(error)
        return None

    def _take(self, arrival: Arrival, entry: Entry, problem: str | None) -> None:
        try:
            if problem:
                raise FluidModelError(problem)
            reader = VideoReader(arrival.path, seconds=1e-3)
        except (ValueError, OSError) as error:
            self._skip(arrival, entry, entry.done, error)
            return
        total, whole = reader.source.seconds, not (arrival.growing or reader.source.truncated)
        if entry.time is None:
            entry.time, end = entry.stamp or entry.modified / 1e9 - total, Pace(**self.log.recall("pace")).end
            last = self.log.one("SELECT time_source FROM windows ORDER BY id DESC LIMIT 1")
            if last == "estimate" or end < entry.time + 86400:  # a name may be years wrong
                entry.time = max(entry.time, end)
        for start, seconds in windows(entry.done, total, self.config.window, reader.fps, whole=whole):
            site = self._site(reader)
            reference = Reference(**site.pop("reference", {}))
            part = self.examiner.prepare(reader.part(start, seconds), tuple(site["size"]))
            try:
                finding = self.examiner.examine(part, reference)
            except (ValueError, OSError, RuntimeError, LookupError) as error:  # no footage may end the watch
                if isinstance(error, torch.OutOfMemoryError):
                    raise
                if not self._skip(arrival, replace(entry, done=start + seconds), start, error):
                    return
            else:
                self._record(
                    replace(entry, done=start + seconds), start, finding, site | {"reference": vars(reference)}
                )
            entry.done = start + seconds
        if whole:
            with self.log.transaction():
                self.log.put("files", vars(replace(entry, finished=True)))
            self.done[arrival.name] = arrival.version
        else:
            self._skip(arrival, entry, entry.done, f"It is truncated: it breaks off after {total:.1f} s.")

    def _site(self, reader: VideoReader) -> dict[str, Any]:
        """The picture's size and its sound view. Both start afresh with a new region or calibration."""
        settings = {key: value for key, value in asdict(self.config).items() if key in _SITE_KEYS}
        site = self.log.recall("site")
        return site if site.get("settings") == settings else {"settings": settings, "size": reader.framing.size}

    def _record(self, entry: Entry, start: float, finding: Finding, site: dict[str, Any]) -> None:
        assert entry.time is not None
        alarms, pace = Alarms(**self.log.recall("alarms")), Pace(**self.log.recall("pace"))
        number, lines = 1 + (self.log.one("SELECT max(id) FROM windows") or 0), []
        row = {"id": number, "time": utc(entry.time + start), "seconds": entry.done - start, "file": entry.name}
        row |= {"start": start, "time_source": entry.time_source, **finding.values}
        write_picture(self.folder / "latest.png", finding.snapshot, torch.uint8)
        with self.log.transaction():
            if pace.start is not None and entry.time > pace.start:
                interval = entry.time - pace.start
                allowed = self.config.silence or pace.allowed(self.config.window)
                timed = (
                    entry.time_source != "estimate"
                    and not alarms.skips
                    and (self.config.silence or len(pace.intervals) > 2)
                )
                gap = timed and interval > allowed and entry.time - pace.end > pace.seconds  # it fell silent unwatched
                # Unless the last file was an old one that came late.
                within = "SELECT count(*) FROM windows WHERE time BETWEEN ? AND ?"
                if gap and not self.log.one(within, utc(pace.end), row["time"]):
                    lines += self._sound(alarms.silence(entry.time - pace.end), pace.start + allowed, number - 1)
                pace.intervals = [*pace.intervals, interval][-_INTERVALS:]
            pace.start, pace.end, pace.seconds = entry.time, entry.time + entry.done, entry.done - start
            self.log.put("windows", row)
            lines += self._sound(alarms.after(row | finding.watched, self.limits), pace.end, number)
            self.log.put("files", vars(entry))
            self.log.query("DELETE FROM skipped WHERE file = ? AND start = ?", entry.name, start)
            self.log.keep(alarms=vars(alarms), pace=vars(pace), site=site)
        self.publish([_described(row), *lines])

    def _skip(self, arrival: Arrival, entry: Entry, start: float, reason: object) -> bool:
        """Unless the file is still being written, or has gone. Returns whether it was logged."""
        if arrival.growing or not arrival.is_unchanged():
            return False
        alarms, text = (
            Alarms(**self.log.recall("alarms")),
            printable(str(reason).replace(str(arrival.path), "The file")),
        )
        lines = []
        with self.log.transaction():
            if not (self._before(entry) and self.log.one("SELECT count(*) FROM skipped WHERE file = ?", entry.name)):
                pace = Pace(**self.log.recall("pace"))
                lines = self._sound(alarms.after_skip(), max(pace.end, entry.time or entry.modified / 1e9))
            self.log.put("skipped", {"file": entry.name, "start": start, "reason": text})
            self.log.put("files", vars(entry))
            self.log.keep(alarms=vars(alarms))
        if entry.done == start:
            self.done[arrival.name] = arrival.version
        self.publish([f"Skipped {entry.name} from {start:.0f} s. {text}", *lines])
        return True

    def check_silence(self, seconds: float) -> None:
        alarms = Alarms(**self.log.recall("alarms"))
        allowed = self.config.silence or Pace(**self.log.recall("pace")).allowed(self.config.window)
        if seconds > allowed and (raised := alarms.silence(seconds)):
            with self.log.transaction():
                lines = self._sound(raised, time.time())
                self.log.keep(alarms=vars(alarms))
            self.publish(lines)

    def _sound(self, alarms: list[Alarm], when: float, window: int | None = None) -> list[str]:
        """Log them, each that is raised with a copy of the latest picture."""
        window, latest = window or self.log.one("SELECT max(id) FROM windows"), self.folder / "latest.png"
        for alarm in alarms:
            number, snapshot = 1 + (self.log.one("SELECT max(id) FROM alarms") or 0), None
            if alarm.event == "raised" and window and latest.exists():
                snapshot = f"{SNAPSHOTS}/{number:06}-{alarm.name}.png"
                with atomic_write(self.folder / snapshot) as scratch:
                    scratch.write_bytes(latest.read_bytes())
            row = {"id": number, "time": utc(when), "window_id": window, "snapshot": snapshot}
            self.log.put("alarms", row | alarm._asdict())
        return [f"ALARM {alarm.name} {alarm.event} at {utc(when)}. {alarm.message}".rstrip() for alarm in alarms]


def _described(row: dict[str, Any]) -> str:
    parts: list[Any] = [
        row["fault"] and f"camera {row['fault']}",
        row["peak_period"] and f"period {row['peak_period']:.1f} s",
        row["direction"] is not None and f"from {row['direction']:.0f}°",
        row["label"] and printable(row["label"]),
        row["flags"],
    ]
    return f"{row['time']} {row['file']}: {', '.join(filter(None, parts))}"
