"""Minimising and solving for a batch of independent problems, (B, ...), from functions alone."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

Objective = Callable[[Tensor], tuple[Tensor, Tensor]]  # the value, (B,), and its gradient
Linear = Callable[[Tensor], Tensor]
_PAIRS = 4


def dot(first: Tensor, second: Tensor) -> Tensor:
    """For each item, shaped to broadcast over it."""
    return (first * second).sum(tuple(range(1, first.ndim)), keepdim=True)


@dataclass(frozen=True)
class Curvature:
    """What L-BFGS knows of the inverse Hessian: a scale, and recent (step, change of gradient, 1 / their product)."""

    scale: Tensor
    pairs: tuple[tuple[Tensor, Tensor, Tensor], ...] = ()

    def solve(self, gradient: Tensor) -> Tensor:
        """The two-loop recursion (Nocedal 1980)."""
        result, shares = gradient.clone(), []
        for step, change, inverse in reversed(self.pairs):
            shares.append(dot(step, result) * inverse)
            result.addcmul_(shares[-1], change, value=-1)
        result *= self.scale
        for step, change, inverse in self.pairs:
            result.addcmul_(shares.pop() - dot(change, result) * inverse, step)
        return result

    def updated(self, step: Tensor, change: Tensor) -> "Curvature":
        """An item that met no upward curvature learns nothing from the pair."""
        product = dot(step, change)
        inverse, scale = 1 / product, product / dot(change, change)
        usable = (product > 0) & (inverse * scale).isfinite()
        pair = step, change.nan_to_num_(0, 0, 0), inverse.where(usable, 0)
        return Curvature(scale.where(usable, self.scale), (*self.pairs, pair)[-_PAIRS:])


def minimise(
    objective: Objective, x: Tensor, iterations: int, curvature: Curvature
) -> tuple[Tensor, Tensor, Curvature]:
    """L-BFGS, with one evaluation an iteration. Returns the best point, the gradient there and the curvature.

    In place of a line search, an item whose value would rise stays where it is and tries a shorter step next.
    """
    value, gradient = objective(x)
    length = x.new_ones(len(x), *[1] * (x.ndim - 1))
    for _ in range(iterations):
        step = curvature.solve(gradient).mul_(-length)
        trial = x + step
        new_value, new_gradient = objective(trial)
        curvature = curvature.updated(step, new_gradient - gradient)
        better = (new_value <= value).view_as(length)
        x, gradient = trial.where(better, x), new_gradient.where(better, gradient)
        value, length = new_value.fmin(value), (0.4 * length).masked_fill_(better, 1)
    return x, gradient, curvature


def conjugate_gradient(multiply: Linear, target: Tensor, precondition: Linear, tolerance: float, most: int) -> Tensor:
    """Solve A·x = target for a positive definite A, until each item's residual has fallen by `tolerance`."""
    x, residual = torch.zeros_like(target), target.clone()
    direction = precondition(residual)
    size = dot(residual, direction)
    goal = size * tolerance**2
    for _ in range(most):
        active = size > goal
        if not active.any():
            break
        image = multiply(direction)
        length = (size / dot(direction, image)).where(active, 0)
        x.addcmul_(length, direction)
        scaled = precondition(residual.addcmul_(length, image, value=-1))
        previous, size = size, dot(residual, scaled)
        direction = scaled.addcmul_((size / previous).where(active, 0), direction)
    return x


def least_squares(residuals: Callable[[Tensor], Tensor], start: Tensor, steps: int) -> tuple[Tensor, float, Tensor]:
    """Levenberg-Marquardt for a few parameters of about unit scale. Returns the best, its sum of squares, and JᵀJ.

    `residuals` maps a batch of parameters to a batch of residuals, so a whole Jacobian costs one call.
    """
    best, identity = start, torch.eye(len(start), dtype=start.dtype)
    probes, dampings = 1e-5 * torch.cat([0 * identity[:1], identity]), start.new_tensor([1e-9, 1e-5, 1e-3, 3e-2, 1])
    for _ in range(steps):
        values = residuals(best + probes)
        jacobian, before = (values[1:] - values[0]).nan_to_num() / 1e-5, float(values[0].square().sum())
        curvature = jacobian @ jacobian.T
        damped = curvature + dampings[:, None, None] * (curvature.diagonal().mean() + 1e-12) * identity
        trials = best - torch.linalg.solve(damped, jacobian @ values[0].nan_to_num()[:, None])[..., 0]
        cost, index = residuals(trials).square().sum(1).nan_to_num(torch.inf).min(0)
        best = trials[index] if cost < before else best
        if not cost < before * (1 - 3e-4):
            break
    return best, min(float(cost), before), curvature
