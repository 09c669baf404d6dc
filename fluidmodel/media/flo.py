"""Middlebury's .flo files: a tag, the width and height, and then u and v of each pixel, all little-endian."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fluidmodel.core.errors import FluidModelError
from fluidmodel.core.files import PathLike, atomic_write, existing_path
from fluidmodel.core.frames import UNKNOWN_FLOW, Array, as_tensor, known_flow
from fluidmodel.core.limits import FLO_HEADER, FLO_TAG, flo_size
from fluidmodel.media.sources import files_in


def read_flow(path: PathLike) -> Tensor:
    """A .flo file as (2, H, W), NaN where the flow is unknown."""
    file = existing_path(path)
    size = flo_size(file)
    values = np.fromfile(file, "<f4", offset=FLO_HEADER.size).reshape(*size, 2)
    return known_flow(as_tensor(values).permute(2, 0, 1).contiguous())


def write_flow(path: PathLike, flow: Array) -> None:
    """(2, H, W) as a .flo file. NaN is written as unknown."""
    flow = as_tensor(flow, "flow")
    if flow.ndim != 3 or len(flow) != 2 or flow.numel() == 0:
        raise FluidModelError(f"A flow must have the shape (2, H, W), not {tuple(flow.shape)}.")
    values = torch.stack(flow.float().cpu().unbind(), 2).nan_to_num_(10 * UNKNOWN_FLOW).numpy()
    with atomic_write(path) as scratch, scratch.open("wb") as file:
        file.write(FLO_HEADER.pack(FLO_TAG, flow.shape[2], flow.shape[1]))
        file.write(values.astype("<f4", copy=False).data)


def flo_files(path: Path) -> list[Path]:
    """The file itself, or those in a folder. Perhaps none."""
    files = files_in(path, (".flo",)) if path.is_dir() else [path]
    return [file for file in files if file.suffix.lower() == ".flo" and file.is_file()]
