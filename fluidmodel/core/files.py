"""Paths that users give, and files that appear whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fluidmodel.core.errors import CannotWrite, FluidModelError

PathLike = str | os.PathLike[str]


def full_path(path: PathLike) -> Path:
    """Absolute, with `~` expanded. FFmpeg takes a relative `12:30.mp4` for a protocol."""
    return Path(os.path.expanduser(path)).absolute()


def existing_path(path: PathLike) -> Path:
    found = full_path(path)
    if not os.fspath(path):
        raise FluidModelError("A file's name is empty. Write it straight after the `=`.")
    if not os.path.exists(found):
        raise FluidModelError(f"{found} does not exist. Check the name and the folder.")
    if found.is_file() and found.stat().st_size == 0:
        raise FluidModelError(f"{found} is empty (0 bytes). Copy it again from its source.")
    return found


@contextmanager
def atomic_write(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` once the block ends without an error."""
    target = full_path(path)
    scratch = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        scratch.touch()
        try:
            yield scratch
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise CannotWrite(
            f"Cannot write {target}: {error.strerror}. Free some space or choose another folder."
        ) from error
