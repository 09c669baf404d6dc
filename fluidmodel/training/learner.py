"""What the training loop asks of a method."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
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

    def validate(self, crops: Crops, seed: int) -> dict[str, float]:
        """Figures of the method's own, on held-out crops."""
        return {}

    def clip(self, parameters: Sequence[Tensor], name: str) -> None:
        """Keep their gradient under twice its usual length. A crop near a bifurcation can give a huge one."""
        typical = self.memory.get(name, math.inf)
        norm = min(float(torch.nn.utils.clip_grad_norm_(parameters, 2 * typical)), 2 * typical)
        self.memory[name] = norm if typical == math.inf else 0.9 * typical + 0.1 * norm

    def descend(self, rate: float) -> None:
        gradients = [value.grad for group in self.optimiser.param_groups for value in group["params"]]
        if not all(gradient.isfinite().all() for gradient in gradients if gradient is not None):
            raise Diverged("the gradient is not finite")
        for group in self.optimiser.param_groups:
            group["lr"] = rate * group["share"]
        self.optimiser.step()
        self.optimiser.zero_grad()
