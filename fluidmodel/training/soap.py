"""SOAP (Vyas et al. 2024): Adam in the principal axes of a matrix's recent gradients.

The overall strength of a prior is a steep, noisy direction that every parameter shares. It would set Adam's step for
all of them; here it gets an axis of its own.
"""

from collections.abc import Iterable
from typing import Any

import torch

_MOMENTUM, _MEMORY, _AXES_EVERY = 0.9, 0.97, 5


class Soap(torch.optim.Optimizer):
    """Each parameter is a matrix of its first axis by the rest. A group with `rotate=False` is left to plain Adam."""

    def __init__(self, groups: Iterable[dict[str, Any]]) -> None:
        super().__init__(groups, {"lr": 0.0, "rotate": True})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for parameter in (parameter for parameter in group["params"] if parameter.grad is not None):
                state, gradient = self.state[parameter], parameter.grad.reshape(len(parameter), -1)
                if not state:
                    state |= {"count": 0, "mean": torch.zeros_like(gradient), "square": torch.zeros_like(gradient)}
                    for side, length in zip(("left", "right"), gradient.shape, strict=True):
                        state[side] = torch.eye(length).to(gradient)
                        state[f"{side}_gram"] = torch.zeros_like(state[side])
                count = state["count"] = state["count"] + 1
                for side, rows in (("left", gradient), ("right", gradient.T)) if group["rotate"] else ():
                    gram = state[f"{side}_gram"].addmm_(rows, rows.T, beta=_MEMORY)
                    if count < _AXES_EVERY or count % _AXES_EVERY == 0:
                        state[side] = torch.linalg.eigh(gram.cpu().double()).eigenvectors.to(gradient).contiguous()
                left, right = state["left"], state["right"]
                mean = state["mean"].lerp_(gradient, 1 - _MOMENTUM) / (1 - _MOMENTUM**count)
                square = state["square"].lerp_((left.T @ gradient @ right).square(), 1 - _MEMORY) / (1 - _MEMORY**count)
                update = (
                    left @ (left.T @ mean @ right / (square.sqrt() + 1e-4 * square.mean().sqrt() + 1e-30)) @ right.T
                )
                parameter.sub_(update.view_as(parameter), alpha=group["lr"])
