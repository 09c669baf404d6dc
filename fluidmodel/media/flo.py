"""Middlebury's .flo files: a tag, the width and height, and then u and v of each pixel, all little-endian."""

import struct
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fluidmodel.core.errors import FluidModelError
from fluidmodel.core.files import PathLike, atomic_write, existing_path
from fluidmodel.core.frames import UNKNOWN_FLOW, Array, as_tensor, known_flow
from fluidmodel.media.sources import files_in

_HEADER, _TAG = struct.Struct("<4sii"), b"PIEH"


def flo_size(path: Path) -> tuple[int, int]:
    """(height, width), if the file is whole."""
    if path.is_dir():
        raise FluidModelError(f"{path} is a folder. Give a .flo file.")
    with path.open("rb") as file:
        tag, width, height = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size, b"\0"))
    if tag != _TAG:
        raise FluidModelError(f"{path} is not a .flo file: it does not start with {_TAG.decode()}. Give one that is.")
    if min(width, height) < 1 or path.stat().st_size != _HEADER.size + 8 * width * height:
        raise FluidModelError(
            f"{path} is damaged or truncated: its {path.stat().st_size} bytes do not make the flow of "
            f"{width} × {height} that its header states. Copy it again."
        )
    return height, width


def read_flow(path: PathLike) -> Tensor:
    """A .flo file as (2, H, W), NaN where the flow is unknown."""
    file = existing_path(path)
    size = flo_size(file)
    values = np.fromfile(file, "<f4", offset=_HEADER.size).reshape(*size, 2)
    return known_flow(as_tensor(values).permute(2, 0, 1).contiguous())


def write_flow(path: PathLike, flow: Array) -> None:
    """(2, H, W) as a .flo file. NaN is written as unknown."""
    flow = as_tensor(flow, "flow")
    if flow.ndim != 3 or len(flow) != 2 or flow.numel() == 0:
        raise FluidModelError(f"A flow must have the shape (2, H, W), not {tuple(flow.shape)}.")
    values = torch.stack(flow.float().cpu().unbind(), 2).nan_to_num_(10 * UNKNOWN_FLOW).numpy()
    with atomic_write(path) as scratch, scratch.open("wb") as file:
        file.write(_HEADER.pack(_TAG, flow.shape[2], flow.shape[1]))
        file.write(values.astype("<f4", copy=False).data)


def flo_files(path: Path) -> list[Path]:
    """The file itself, or those in a folder. Perhaps none."""
    files = files_in(path, (".flo",)) if path.is_dir() else [path]
    return [file for file in files if file.suffix.lower() == ".flo" and file.is_file()]
