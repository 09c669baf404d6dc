"""Priors by name, from a checkpoint or from a `.foe` file."""

from pathlib import Path

import torch

from fluidmodel.core.checkpoint import open_checkpoint
from fluidmodel.core.devices import resolve_device
from fluidmodel.core.errors import FluidModelError
from fluidmodel.core.files import PathLike, existing_path, full_path
from fluidmodel.priors.field import FieldOfExperts
from fluidmodel.priors.foe_file import read_foe

Prior = FieldOfExperts | PathLike

SHIPPED = ("natural", "water", "rigid", "fluid", "roth_black")
_WEIGHTS = Path(__file__).parent / "weights"


def load_prior(source: PathLike, device: str | torch.device = "cpu") -> FieldOfExperts:
    """One that ships, the prior.pt of a training run, or a `.foe` file."""
    target = resolve_device(device)
    if isinstance(source, str) and source.casefold() in SHIPPED:
        source = _WEIGHTS / f"{source.casefold()}.pt"
    elif not full_path(source).exists():
        raise FluidModelError(
            f"There is no prior {str(source)!r}. Give {', '.join(SHIPPED)}, a prior.pt or a .foe file."
        )
    path = existing_path(source)
    is_foe = path.suffix.lower() == ".foe" and path.is_file()
    return (read_foe(path) if is_foe else open_checkpoint(path, FieldOfExperts)).to(target)


def as_prior(prior: Prior) -> FieldOfExperts:
    return prior if isinstance(prior, FieldOfExperts) else load_prior(prior)
