"""The sizes past which input is refused (docs/formats.md). They are told from headers, without waiting for torch."""

import struct
import zipfile
from pathlib import Path

from fluidmodel.core.errors import FluidModelError

MAX_PIXELS = 2**27  # four 8K pictures
MAX_FLOW_PIXELS = 2**24
MAX_SEA_SECONDS = 3600
MAX_WIDTH = 16384
MAX_FPS = 100_000
MAX_FRAMES = 10**7  # 92 hours at 30 a second
MAX_CHECKPOINT_BYTES = 16 * 10**9
MAX_FOE_BYTES = 2**24
FLO_HEADER, FLO_TAG = struct.Struct("<4sii"), b"PIEH"


class BadHeader(FluidModelError):
    """What an input says of its size is past a limit, or is not true."""


def check_pixels(name: object, width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise BadHeader(f"{name} is {width} × {height}, past the limit of {MAX_PIXELS:,} pixels. Shrink or crop it.")


def check_flow_pixels(width: int, height: int) -> None:
    if width * height > MAX_FLOW_PIXELS:
        raise BadHeader(f"Frames of {width} × {height} are past the limit of {MAX_FLOW_PIXELS} pixels. Shrink them.")


def check_sea_length(seconds: float) -> None:
    if seconds > MAX_SEA_SECONDS + 1:
        raise BadHeader(
            f"The clip is past the limit of {MAX_SEA_SECONDS // 60} minutes, over which neither the sea nor the tide "
            "holds still. Choose a part with start= and seconds=."
        )


def check_width(width: int) -> None:
    if width > MAX_WIDTH:
        raise BadHeader(f"width={width} is past the limit of {MAX_WIDTH} pixels. Lower it.")


def check_rate(fps: float) -> None:
    if fps > MAX_FPS:
        raise BadHeader(f"fps={fps:g} is past the limit of {MAX_FPS}. Lower it.")


def check_frames(name: object, count: float, cure: str = "Lower seconds or fps.") -> None:
    if count > MAX_FRAMES:
        raise BadHeader(f"{name} has {count:,.0f} frames, past the limit of {MAX_FRAMES:,}. {cure}")


def flo_size(path: Path) -> tuple[int, int]:
    """(height, width), if the file is whole."""
    if path.is_dir():
        raise FluidModelError(f"{path} is a folder. Give a .flo file.")
    with path.open("rb") as file:
        tag, width, height = FLO_HEADER.unpack(file.read(FLO_HEADER.size).ljust(FLO_HEADER.size, b"\0"))
    if tag != FLO_TAG:
        raise FluidModelError(f"{path} is not a .flo file: it does not start with PIEH. Give one that is.")
    if min(width, height) < 1 or path.stat().st_size != FLO_HEADER.size + 8 * width * height:
        raise BadHeader(
            f"{path} is damaged or truncated: its {path.stat().st_size} bytes do not make the flow of "
            f"{width} × {height} that its header states. Copy it again."
        )
    check_pixels(path, width, height)
    return height, width


def check_archive(path: Path) -> None:
    """A checkpoint is a zip file that is not compressed, so its parts cannot be larger than the whole."""
    if (size := path.stat().st_size) > MAX_CHECKPOINT_BYTES:
        raise BadHeader(f"{path} is past the limit of {MAX_CHECKPOINT_BYTES // 10**9} GB for a checkpoint.")
    with zipfile.ZipFile(path) as archive:
        check_claim(path, sum(part.file_size for part in archive.infolist()), size)


def check_claim(path: Path, claimed: int, size: int) -> None:
    if claimed > 8 * size + 2**20:  # tensors may share their storage
        raise BadHeader(f"{path} is damaged: it claims {claimed:,} bytes, and has {size:,}. Copy it again.")


def check_foe(path: Path) -> None:
    if path.stat().st_size > MAX_FOE_BYTES:
        raise BadHeader(f"{path} is past the limit of {MAX_FOE_BYTES >> 20} MB for a .foe file. Give a smaller one.")
