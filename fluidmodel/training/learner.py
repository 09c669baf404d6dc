"""What the training loop asks of a method."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor

from fluidmodel.priors.field import FieldOfExperts
from fluidmodel.training.crops import Crops


class Diverged(Exception):
    """Its text says what was seen."""


class Learner(ABC):
    """`memory` holds whatever, beside the optimiser's state, one step leaves for the next."""

    optimiser: torch.optim.Optimizer

    def __init__(self, prior: FieldOfExperts, crops: Crops) -> None:
        self.prior, self.crops = prior, crops
        self.memory: dict[str, Any] = {}

    @abstractmethod
    def learn(self, step: int, rate: float, generator: torch.Generator) -> dict[str, float]:
        """One step at this share of the method's rate. Returns figures to log."""

    @abstractmethod
    def examples(self, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """Clips (B, C, T, H, W) of data, and the model's counterparts."""

    def descend(self, rate: float) -> None:
        gradients = [value.grad for group in self.optimiser.param_groups for value in group["params"]]
        if not all(gradient.isfinite().all() for gradient in gradients if gradient is not None):
            raise Diverged("the gradient is not finite")
        for group in self.optimiser.param_groups:
            group["lr"] = rate * group["share"]
        self.optimiser.step()
        self.optimiser.zero_grad()
