"""What can be said of a command's input files before torch is imported, which takes seconds."""

from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from fluidmodel.commands.overrides import DATABASE, INPUT_KEYS
from fluidmodel.core import limits
from fluidmodel.core.files import existing_path, full_path


def _check_footage(command: str, path: Path, settings: Any) -> None:
    from fluidmodel.media.timeline import open_container, read_timeline, stated_seconds

    container, stream = open_container(path)
    with container:
        seconds, fps = stated_seconds(container, stream), stream.average_rate or 1000
        if command == "flow" and settings.width is None:
            limits.check_flow_pixels(stream.codec_context.width, stream.codec_context.height)

    def check_length(seconds: float, fps: float) -> None:
        seconds = min(settings.seconds or seconds, seconds - settings.start)
        limits.check_frames(path, seconds * (settings.fps or fps))
        if command == "measure":
            limits.check_sea_length(seconds)

    try:
        if hasattr(settings, "start"):
            check_length(seconds, float(fps))
    except limits.BadHeader:  # its rate and length are often wrong, so the packets decide
        timeline = read_timeline(path)
        check_length(timeline.seconds, timeline.fps)


def _check_header(command: str, key: str, path: Path, settings: Any) -> None:
    suffix = path.suffix.lower()
    if suffix == ".flo":
        limits.flo_size(path)
    elif suffix == ".foe":
        limits.check_foe(path)
    elif key in ("model", "resume", "recognizer", "prior"):
        limits.check_archive(path)
    elif key != "control_points":
        _check_footage(command, path, settings)


def check_inputs(command: str, settings: Any) -> None:
    """Any fault but a missing file or a limit is left to the command, which knows better what it wanted."""
    limits.check_width(getattr(settings, "width", None) or 0)
    limits.check_rate(getattr(settings, "fps", None) or 0)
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
                    _check_header(command, key, path, settings)
            except (ValueError, OSError, BadZipFile, NotImplementedError) as error:
                if isinstance(error, limits.BadHeader):
                    raise
