"""What can be said of a command's input files before torch is imported, which takes seconds."""

from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from fluidmodel.commands.overrides import DATABASE, INPUT_KEYS
from fluidmodel.core.files import existing_path, full_path
from fluidmodel.core.limits import (
    MAX_FRAMES,
    BadHeader,
    check_archive,
    check_foe,
    check_frames,
    check_rate,
    check_width,
    flo_size,
)


def _check_footage(path: Path, settings: Any) -> None:
    from fluidmodel.media.timeline import open_container, read_timeline, stated_seconds

    container, stream = open_container(path)
    with container:
        seconds, fps = stated_seconds(container, stream), stream.average_rate or 1000

    def frames(seconds: float, fps: float) -> float:
        wanted = getattr(settings, "seconds", None) or seconds
        return min(wanted, seconds - getattr(settings, "start", 0)) * (getattr(settings, "fps", None) or fps)

    if hasattr(settings, "start") and frames(seconds, float(fps)) > MAX_FRAMES:  # a header's rate is often wrong
        timeline = read_timeline(path)
        check_frames(path, frames(timeline.seconds, timeline.fps))


def _check_header(key: str, path: Path, settings: Any) -> None:
    suffix = path.suffix.lower()
    if suffix == ".flo":
        flo_size(path)
    elif suffix == ".foe":
        check_foe(path)
    elif key in ("model", "resume", "recognizer", "prior"):
        check_archive(path)
    elif key != "control_points":
        _check_footage(path, settings)


def check_inputs(settings: Any) -> None:
    """Any fault but a missing file or a limit is left to the command, which knows better what it wanted."""
    check_width(getattr(settings, "width", None) or 0)
    check_rate(getattr(settings, "fps", None) or 0)
    if isinstance(region := getattr(settings, "region", None), str):
        existing_path(region)
    for key in (*INPUT_KEYS, "prior"):
        value = getattr(settings, key, None)
        for name in (str(item) for item in (value if isinstance(value, list) else [value]) if item is not None):
            if key == "data" and name.startswith(DATABASE):
                continue
            path = full_path(name) if key == "prior" and not Path(name).suffix else existing_path(name)
            try:
                if path.is_file():
                    _check_header(key, path, settings)
            except (ValueError, OSError, BadZipFile, NotImplementedError) as error:
                if isinstance(error, BadHeader):
                    raise
