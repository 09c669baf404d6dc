"""Batches of crops for the forecaster, with the kinds of gaps that tracking meets."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from fluidmodel.core.frames import to_float
from fluidmodel.surface.forecaster import Forecaster
from fluidmodel.surface.network import HORIZON, LAGS, Network
from fluidmodel.surface.scene import Scene

BATCH = 8
CROP = 64
_COVERED = range(2)  # the examples in which something has lately come in front of the water
_SPOTTED = range(2, 6)  # those with spots that are hidden throughout
_SPOTS = 5


@dataclass
class Batch:
    history: Tensor  # (B, lags, C, h, w)
    doubt: Tensor  # (B, lags, h, w)
    context: Tensor  # (B, 4, h, w)
    deviation: Tensor  # (B, C, h, w)
    moving: Tensor  # (B, h, w) bool
    leads: Tensor  # (L,), from 0
    targets: Tensor  # (B, L, C, h, w)
    known: Tensor  # (B, L) bool: the target lies within the footage

    def __getitem__(self, items: slice) -> "Batch":
        return Batch(**{name: value if name == "leads" else value[items] for name, value in vars(self).items()})


class Examples:
    """Crops of a clip, chosen where the water moves, so that a step costs the same for any size of picture."""

    def __init__(self, frames: Tensor, scene: Scene, forecaster: Forecaster) -> None:
        self.frames, self.forecaster = frames, forecaster
        self.mean, self.moving = scene.mean, scene.moving()
        self.size = (min(CROP, frames.shape[2]), min(CROP, frames.shape[3]))
        unrest = avg_pool2d(scene.deviation.mean(0, keepdim=True), 8, ceil_mode=True)[0].cpu()
        self.appeal = unrest.square() + 0.1 * unrest.square().mean()

    def _boxes(self, generator: torch.Generator) -> list[tuple[slice, slice]]:
        cells = torch.multinomial(self.appeal.flatten(), BATCH, True, generator=generator)
        centres = 8 * torch.stack(torch.unravel_index(cells, self.appeal.shape), 1)
        corners = centres + torch.randint(-8, 16, (BATCH, 2), generator=generator) - torch.tensor(self.size) // 2
        corners = corners.clamp_min(0).minimum(torch.tensor(self.frames.shape[2:]) - torch.tensor(self.size))
        return [(slice(top, top + self.size[0]), slice(left, left + self.size[1])) for top, left in corners.tolist()]

    def _cut(self, times: Tensor, boxes: list[tuple[slice, slice]]) -> Tensor:
        """Anomalies at (B, n) frame numbers, which are clamped to the clip."""
        times = times.clamp(0, len(self.frames) - 1).to(self.frames.device)
        crops = torch.stack([self.frames[:, :, *box][when] for when, box in zip(times, boxes, strict=True)])
        means = torch.stack([self.mean[:, *box] for box in boxes])[:, None]
        return to_float(crops.to(means.device)).sub_(means).div_(self.forecaster.scale)

    def _rectangle(self, least: int, most: int, generator: torch.Generator) -> tuple[slice, slice]:
        height, width = torch.randint(least, most + 1, (2,), generator=generator).tolist()
        down, right = torch.rand(2, generator=generator).tolist()
        top, left = int(down * self.size[0]) - height // 2, int(right * self.size[1]) - width // 2
        return slice(max(top, 0), top + height), slice(max(left, 0), left + width)

    def _unknown(self, times: Tensor, generator: torch.Generator) -> Tensor:
        """(B, lags, h, w): what was never seen, behind spots or before the footage began."""
        lags = torch.tensor(LAGS)
        unknown = (times[:, None] < lags)[..., None, None].repeat(1, 1, *self.size)
        speckled, fresh, density, age = torch.rand(4, generator=generator).tolist()
        for example in _SPOTTED:
            for _ in range(_SPOTS):
                unknown[example, :, *self._rectangle(6, 24, generator)] = True
        if speckled < 0.1:
            unknown[_SPOTTED[-1]] |= torch.rand(self.size, generator=generator) < density
        if fresh < 0.5:
            unknown[-1, lags >= 16**age] = True
        return unknown

    def draw(self, times: Tensor, end: int, leads: Tensor, network: Network, generator: torch.Generator) -> Batch:
        """Examples whose newest frames are `times` and whose targets come before `end`."""
        device, lags, boxes = self.mean.device, torch.tensor(LAGS), self._boxes(generator)
        context, deviation, moving = (
            torch.stack([image[..., *box] for box in boxes])
            for image in (self.forecaster.context, self.forecaster.deviation, self.moving)
        )
        history = self._cut(times[:, None] - lags, boxes)
        targets = self._cut(times[:, None] + leads, boxes)
        doubt = self._unknown(times, generator).float().to(device)
        history *= 1 - doubt[:, :, None]

        known = (times[:, None] + leads < end).to(device)
        batch = Batch(history, doubt, context, deviation, moving, leads.to(device), targets, known)
        for example in _COVERED:
            age = min(int(HORIZON ** torch.rand((), generator=generator)), int(times[example]))
            before = self._cut((times[example] - age - lags)[None], [boxes[example]])
            self._cover(batch, example, before, age, network, generator)
        return batch

    @torch.no_grad()
    def _cover(
        self, batch: Batch, example: int, before: Tensor, age: int, network: Network, generator: torch.Generator
    ) -> None:
        """Hide part of the last `age` frames behind the forecast from the history `before` them, as tracking does."""
        lags = torch.tensor(LAGS)
        gaps, covered = lags < age, torch.zeros(self.size, dtype=torch.bool)
        if torch.rand((), generator=generator) < 0.2:  # some whole frames were dropped
            gaps &= (lags > 0) & (torch.rand(len(lags), generator=generator) < 0.7)
            covered[:] = True
        for _ in range(3):
            covered[self._rectangle(8, 48, generator)] = True
        if not gaps.any():
            return
        history, doubt = batch.history[example], batch.doubt[example]
        features = network(before * (1 - doubt[:, None]), doubt[None], batch.context[example][None])
        since, hide = (age - lags[gaps]).to(doubt.device), covered.to(doubt.device) & (doubt[gaps] == 0)
        history[gaps] = torch.where(hide[:, None], network.mean(features, since)[0], history[gaps])
        doubt[gaps] = torch.where(hide, network.spread(features, since)[0].clamp_max(1), doubt[gaps])
