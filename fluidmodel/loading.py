"""Opens every kind of checkpoint."""

from typing import Any

import torch

from fluidmodel.core.checkpoint import open_checkpoint
from fluidmodel.core.devices import resolve_device
from fluidmodel.core.files import PathLike
from fluidmodel.priors.field import FieldOfExperts
from fluidmodel.seastate.recognizer import Recognizer
from fluidmodel.surface.model import SurfaceModel

_CLASSES: tuple[Any, ...] = SurfaceModel, FieldOfExperts, Recognizer


def load(path: PathLike, device: str | torch.device = "cpu") -> SurfaceModel | FieldOfExperts | Recognizer:
    """The model, prior or recognizer that `save` wrote. No code in the file is run."""
    target = resolve_device(device)
    return open_checkpoint(path, *_CLASSES).to(target)
