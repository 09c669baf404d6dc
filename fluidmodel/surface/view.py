"""The parts of a surface model that belong to one camera."""

from dataclasses import asdict
from typing import Any, Self

import torch
from torch import Tensor, nn

from fluidmodel.core.framing import Framing
from fluidmodel.surface.detail import Detail
from fluidmodel.surface.forecaster import Forecaster
from fluidmodel.surface.scene import Scene


class View(nn.Module):
    def __init__(self, channels: int, generator: torch.Generator) -> None:
        super().__init__()
        self.scene, self.detail, self.forecaster = Scene(), Detail(), Forecaster(channels, generator)
        self.framing: Framing | None = None  # how a command cut the footage; None for frames given in Python
        self.training_state: dict[str, Any] | None = None  # what the forecaster's training resumes from

    @property
    def shape(self) -> tuple[int, ...]:
        """(C, H, W)."""
        return tuple(self.scene.mean.shape)

    def description(self) -> dict[str, Any]:
        """What a checkpoint needs beside the tensors, as builtins."""
        framing = self.framing and asdict(self.framing)
        return {"channels": self.shape[0], "framing": framing, "training": self.training_state}

    @classmethod
    def described(cls, description: dict[str, Any]) -> Self:
        if description["channels"] not in (1, 3):
            raise ValueError("a view has 1 or 3 channels")
        view = cls(description["channels"], torch.Generator())
        view.framing = description["framing"] and Framing(**description["framing"])
        view.training_state = description["training"]
        return view

    def picture(self, anomalies: Tensor) -> Tensor:
        return (anomalies + self.scene.mean).clamp_(0, 1)
