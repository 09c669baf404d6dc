"""The marginal statistics of flow fields (Roth and Black 2005, section 2)."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from fluidmodel.core.devices import Seed, cpu_generator

NAMES = ("u", "v", "speed", "direction", "du/dx", "du/dy", "dv/dx", "dv/dy")
_PER_FIELD, _MOST = 2000, 400_000
_FITTED = 20_000


class StudentT(NamedTuple):
    degrees: float  # of freedom: 1 is Cauchy's, and the Gaussian is the limit
    location: float
    scale: float

    def density(self, values: Tensor) -> Tensor:
        return torch.distributions.StudentT(*self).log_prob(values).exp()


def fit_student_t(values: Tensor) -> StudentT:
    """By maximum likelihood: expectation-maximisation, for each of a range of degrees of freedom."""
    values = values[:: 1 + len(values) // _FITTED].double()
    degrees = torch.logspace(math.log10(0.2), 2, 55, dtype=torch.float64)[:, None]
    location = values.median().expand_as(degrees)
    variance = (values - location[0]).abs().median().square().expand_as(degrees) + 1e-12
    for _ in range(30):
        weights = 1 / (degrees + (values - location).square() / variance)
        weights /= weights.sum(1, keepdim=True)
        location = (weights * values).sum(1, keepdim=True)
        variance = (weights * (values - location).square()).sum(1, keepdim=True) + 1e-12
    best = torch.distributions.StudentT(degrees, location, variance.sqrt()).log_prob(values).sum(1).argmax()
    return StudentT(float(degrees[best]), float(location[best]), float(variance[best].sqrt()))


class FlowSample:
    """Random pixels of any number of fields, in bounded memory."""

    def __init__(self, seed: Seed = 0) -> None:
        self.generator, self.per_field = cpu_generator(seed), float(_PER_FIELD)
        self.values = torch.empty(len(NAMES), 0)

    def add(self, field: Tensor) -> None:
        """(2, H, W), NaN where unknown."""
        if min(field.shape[1:]) < 2:
            return
        count = int(self.per_field + torch.rand((), generator=self.generator))
        y, x = (torch.randint(side - 1, (count,), generator=self.generator) for side in field.shape[1:])
        (u, v), across, down = field[:, y, x], field[:, y, x + 1], field[:, y + 1, x]
        values = torch.stack(
            [u, v, u.hypot(v), v.atan2(u).rad2deg(), across[0] - u, down[0] - u, across[1] - v, down[1] - v]
        )
        self.values = torch.cat([self.values, values[:, values.isfinite().all(0)]], 1)
        if self.values.shape[1] > _MOST:
            self.values, self.per_field = self.values[:, ::2], self.per_field / 2

    def fits(self) -> dict[str, StudentT]:
        """Speed and direction are not of that family."""
        named = zip(NAMES, self.values, strict=True)
        return {name: fit_student_t(values) for name, values in named if name not in ("speed", "direction")}
