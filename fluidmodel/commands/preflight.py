"""What can be said of a command's input files before torch is imported, which takes over a second."""

from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from fluidmodel.commands.overrides import DATABASE, INPUT_KEYS
from fluidmodel.core.files import existing_path, full_path
from fluidmodel.core.limits import PastLimit, check_archive, check_foe, flo_size


def _check_header(key: str, path: Path) -> None:
    suffix = path.suffix.lower()
    if suffix == ".flo":
        flo_size(path)
    elif suffix == ".foe":
        check_foe(path)
    elif key in ("model", "resume", "recognizer", "prior"):
        check_archive(path)
    elif key != "control_points":
        from fluidmodel.media.timeline import open_container

        open_container(path)[0].close()


def check_inputs(settings: Any) -> None:
    """Any fault but a missing file or a limit is left to the command, which knows better what it wanted."""
    for key in (*INPUT_KEYS, "prior"):
        value = getattr(settings, key, None)
        for name in (str(item) for item in (value if isinstance(value, list) else [value]) if item is not None):
            if key == "data" and name.startswith(DATABASE):
                continue
            path = full_path(name) if key == "prior" else existing_path(name)
            try:
                if path.is_file():
                    _check_header(key, path)
            except (ValueError, OSError, BadZipFile, NotImplementedError) as error:
                if isinstance(error, PastLimit):
                    raise
