"""`monitor`: keep watch on a camera's files."""

import sys
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import asdict
from datetime import UTC
from zoneinfo import ZoneInfo

import torch

from fluidmodel.commands.examining import Examiner
from fluidmodel.commands.schemas import LIMITED_IF_SCALED, MonitorConfig
from fluidmodel.commands.watch import Watch
from fluidmodel.core.errors import CannotWrite, FluidModelError, check_positive
from fluidmodel.core.files import existing_path
from fluidmodel.media.inbox import Inbox
from fluidmodel.media.recordings import Clock
from fluidmodel.report.exports import Exports, summary
from fluidmodel.report.log import LOG_NAME, SNAPSHOTS, LastingRun, Log
from fluidmodel.seastate.alarms import Limits
from fluidmodel.seastate.recognizer import LEAST_SECONDS, UNKNOWN

OUTPUTS = ("windows.csv", "alarms.csv", "skipped.csv", "latest.png", SNAPSHOTS)
RUN = LastingRun
MAX_WINDOW = 1800
_POLL, _RETRY = 0.5, 5.0  # seconds


def _limits(config: MonitorConfig) -> Limits:
    """One that could never be passed is refused."""
    sides = {"above": asdict(config.above), "below": asdict(config.below)}
    limits = {
        (side, name): limit for side, given in sides.items() for name, limit in given.items() if limit is not None
    }
    scaled = config.metres_per_pixel or config.control_points or config.camera.height
    needs = dict.fromkeys(LIMITED_IF_SCALED, ("a camera, control_points= or metres_per_pixel=", scaled))
    needs |= {"surprise": ("model=", config.model), "wave_height": ("height_scale=", config.height_scale)}
    for (side, name), limit in limits.items():
        if name in needs and not needs[name][1]:
            raise FluidModelError(f"{side}.{name} needs {needs[name][0]}, without which it is not measured.")
        if not abs(limit) < (1 if name == "white_water" else float("inf")):
            raise FluidModelError(f"{side}.{name} must be a number, and for white_water a share under 1, not {limit}.")
    return limits


def _clock(config: MonitorConfig) -> Clock:
    try:
        return Clock(UTC if config.timezone is None else ZoneInfo(config.timezone), config.day_first)
    except (KeyError, ValueError, OSError) as error:
        raise FluidModelError(f"timezone={config.timezone} is unknown. Give a name such as Europe/Madrid.") from error


def _inbox(config: MonitorConfig) -> Inbox:
    if (config.folder is None) == (config.video is None):
        raise FluidModelError("monitor needs folder= or video=, and not both.")
    check_positive("settle", config.settle, or_zero=True)
    if config.silence is not None:
        check_positive("silence", config.silence)
    if not LEAST_SECONDS <= config.window <= MAX_WINDOW:
        raise FluidModelError(f"window must be {LEAST_SECONDS} to {MAX_WINDOW} seconds, not {config.window:g}.")
    return Inbox(existing_path(config.folder or config.video or ""), config.settle, config.window)


def _say(text: str) -> None:
    with suppress(OSError, UnicodeError):  # a closed or full terminal does not end the watch
        print(text, flush=True)


def _publisher(exports: Exports) -> Callable[[list[str]], None]:
    def publish(lines: list[str]) -> None:
        for line in lines:
            _say(line)
        try:
            exports.update()
        except (CannotWrite, OSError) as error:  # a spreadsheet may hold a file, and the log goes on without it
            _say(f"The CSV files and trends are behind the log. {error}")

    return publish


def _keep_watch(watch: Watch, inbox: Inbox, *, follow: bool) -> None:
    while True:
        began = time.monotonic()
        arrivals = inbox.look(watch.done)
        pause = max(_POLL, 10 * (time.monotonic() - began))  # a folder of years takes a while to list
        try:
            watch.take(arrivals, inbox.present)
            if follow and not arrivals:
                watch.check_silence(time.monotonic() - inbox.last_change)
        except CannotWrite as error:
            if not follow:
                raise CannotWrite(f"{error} Then run the same command, with this output_dir, to go on.") from error
            with suppress(OSError):
                print(f"{error} Waiting.", file=sys.stderr, flush=True)
            time.sleep(_RETRY)
        if not follow and not inbox.is_waiting:
            return
        if not arrivals:
            time.sleep(pause)


def run(config: MonitorConfig, report: LastingRun, device: torch.device) -> list[str]:
    inbox, limits, clock, examiner = _inbox(config), _limits(config), _clock(config), Examiner(config, device)
    follow = config.follow and inbox.source.is_dir()
    with closing(Log(report.folder / LOG_NAME)) as log:
        report.begin()
        exports = Exports(report.folder, log, [*examiner.recognizer.labels, UNKNOWN] if examiner.recognizer else [])
        publish = _publisher(exports)
        publish([])
        if follow:
            _say(f"Following {inbox.source} until Ctrl-C. To resume later, add output_dir={report.folder}")
        with suppress(*[KeyboardInterrupt] * follow):
            _keep_watch(Watch(config, log, examiner, limits, clock, publish), inbox, follow=follow)
        exports.update()
        totals = summary(log)
        if not follow and not totals["windows"]:
            reason = log.one("SELECT reason FROM skipped") or "Give a folder of video files, such as .mp4 or .mkv."
            raise FluidModelError(f"Nothing in {inbox.source} could be logged. {reason}")
    raised = ", ".join(f"{name} ({count})" for name, count in totals["alarms"].items())
    return [
        f"The log holds {totals['windows']} windows, {totals['seconds'] / 60:.1f} minutes in all.",
        *([f"{totals['skipped']} files or windows were skipped: see skipped.csv."] if totals["skipped"] else []),
        f"Alarms raised: {raised or 'none'}. Still active: {', '.join(totals['active_alarms']) or 'none'}.",
    ]
