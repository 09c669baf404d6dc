"""When a camera's file begins, by its metadata or its name; and a mark that tells it from another of the same name."""

import re
import zlib
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from pathlib import Path

import av

from fluidmodel.core.errors import FluidModelError
from fluidmodel.media.timeline import open_container

_FIRST_YEAR = 1990  # a clock that was never set gives 1904 or 1970
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_YEAR, _NAMED, _GAP = r"(?P<year>199\d|20\d\d)", rf"(?P<month>{'|'.join(_MONTHS)})[a-z]*", r"[-_./, ]"
_DATES = (
    rf"{_YEAR}(?P<month>\d\d)(?P<day>\d\d)",
    rf"{_YEAR}{_GAP}(?P<month>\d\d?){_GAP}(?P<day>\d\d?)(?!\d)",
    rf"{_YEAR}{_GAP}?{_NAMED}{_GAP}?(?P<day>\d\d?)(?!\d)",
    rf"(?P<day>\d\d?){_GAP}?{_NAMED}{_GAP}?{_YEAR}",
    rf"{_NAMED}{_GAP}?(?P<day>\d\d?){_GAP}+{_YEAR}",
    rf"(?P<one>\d\d?){_GAP}(?P<other>\d\d?){_GAP}{_YEAR}",
    rf"(?P<one>\d\d)(?P<other>\d\d){_YEAR}",
)
_CLOCK = (
    r"(?P<between>(?:[-_./, t]|at)*)(?P<hour>\d\d|\d(?=\D))[-_.:/h ]?(?P<minute>\d\d)"
    r"(?:[-_.:/m ]?(?P<second>\d\d)(?:[.,]?(?P<millisecond>\d{3})|s)?)?(?!\d|x\d)(?:[_\s]?(?P<half>[ap])\.?m(?![a-z]))?"
    r"(?P<utc>[-_. ]?(?:z|utc|gmt)(?![a-z]))?"
    r"(?P<offset> ?[+-](?:0\d|1[0-4])[-:]?(?:00|30|45)(?!\d)|(?:\+|(?<=[ct])-)(?:0?\d|1[0-4])(?!\d))?"
)
_PATTERNS = [re.compile(rf"(?<!\d){date}{_CLOCK}") for date in _DATES]
_EPOCH = re.compile(r"(?<!\d)(1[2-9]\d{8}|2[0-1]\d{8})(\d{3})?(?!\d)")  # 2008 to 2039


@dataclass(frozen=True)
class Clock:
    """How a camera's times are to be read."""

    zone: tzinfo = UTC  # of times that state none
    day_first: bool | None = None  # in 04-01-2027


def _zone(match: re.Match[str], clock: Clock) -> tzinfo:
    offset = match["offset"]
    # After a plain date, -0100 may as well be a counter.
    if offset and (offset[0] != "-" or ":" in offset or match["utc"] or match["between"] == "t"):
        digits = re.sub(r"\D", "", offset)
        return timezone(int(f"{offset.strip()[0]}1") * timedelta(hours=int(digits[:2]), minutes=int(digits[2:] or 0)))
    return UTC if match["utc"] else clock.zone


def _readings(match: re.Match[str], clock: Clock) -> set[float]:
    """The valid times that it could mean."""
    parts, readings = match.groupdict(), set()
    if "one" in parts:
        orders = {True: (parts["other"], parts["one"]), False: (parts["one"], parts["other"])}
        days = [order for day_first, order in orders.items() if clock.day_first in (None, day_first)]
    else:
        days = [(parts["month"], parts["day"])]
    hour = int(parts["hour"]) % 12 + 12 * (parts["half"] == "p") if parts["half"] else int(parts["hour"])
    rest = hour, int(parts["minute"]), int(parts["second"] or 0), 1000 * int(parts["millisecond"] or 0)
    for month, day in days:
        with suppress(ValueError):
            number = _MONTHS.index(month) + 1 if month.isalpha() else int(month)
            for fold in (0, 1):  # an hour comes twice when summer time ends
                moment = datetime(int(parts["year"]), number, int(day), *rest, _zone(match, clock), fold=fold)
                readings.add(moment.timestamp())
    return readings


def time_in_name(name: str, clock: Clock, modified: float) -> float | None:
    """Seconds since 1970. The file's own name counts before its folders. `modified` settles what reads two ways."""
    for text in (name.lower().rpartition("/")[2], name.lower()):
        for match in (match for pattern in _PATTERNS for match in pattern.finditer(text)):
            readings = sorted(_readings(match, clock), key=lambda time: (time > modified + 600, abs(time - modified)))
            if readings and max(readings) - min(readings) > 86400 < abs(readings[0] - modified):
                raise FluidModelError(
                    f"The date in {name!r} may have the day or the month first. Set day_first=true or day_first=false."
                )
            if readings:
                return readings[0]
        if epoch := _EPOCH.search(text):
            return int(epoch[1]) + int(epoch[2] or 0) / 1000
    return None


def identify(path: Path, clock: Clock) -> tuple[int, float | None]:
    """A checksum of the first picture, which stays as the file grows; and the time in its metadata."""
    container, stream = open_container(path)
    with container:
        tags = {key.lower(): value for key, value in (stream.metadata | container.metadata).items()}
        try:
            mark = zlib.crc32(bytes(next(container.demux(stream))))
        except av.FFmpegError as error:
            raise FluidModelError(f"{path} is damaged or truncated ({error.strerror}). Check that it plays.") from error
    with suppress(KeyError, ValueError):
        made = datetime.fromisoformat(tags["creation_time"])
        if made.year >= _FIRST_YEAR:
            return mark, made.replace(tzinfo=made.tzinfo or clock.zone).timestamp()
    return mark, None
