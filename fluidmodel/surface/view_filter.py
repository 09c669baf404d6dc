"""Following one view's pixels from frame to frame."""

import math
from collections import deque
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from fluidmodel.surface.forecaster import Forecaster, faded, log_density
from fluidmodel.surface.network import HORIZON, LAGS, Features, fill_share
from fluidmodel.surface.scene import Scene

_SAME_TIME = 0.05  # frames; timestamps are rounded
_FRESH = 3  # frames for which a hidden pixel's forecast is better than the network's fill, however uncertain it is


@dataclass(frozen=True)
class _Entry:
    time: float
    values: Tensor  # (C, H, W) in the forecaster's unit; where hidden, the forecast from when the pixel was last seen
    doubt: Tensor  # (H, W)


@dataclass(frozen=True)
class Estimate:
    anomaly: Tensor  # (C, H, W)
    std: Tensor
    log_likelihood: float
    seen_values: int


def _spill(innovation: Tensor, hidden: Tensor) -> Tensor:
    """What the surprise at seen pixels says of the hidden ones beside them: their mean, times its correlation."""

    def neighbours(values: Tensor) -> Tensor:
        padded = pad(values, (1, 1, 1, 1))
        return padded[..., :-2, 1:-1] + padded[..., 2:, 1:-1] + padded[..., 1:-1, :-2] + padded[..., 1:-1, 2:]

    innovation = innovation.masked_fill(hidden, 0)
    sums = neighbours(innovation)
    correlation = (innovation * sums).sum() / (4 * (innovation * innovation).sum() + 1e-12)
    return correlation * sums / neighbours((~hidden).float()).clamp_min(1)


class ViewFilter:
    """Times are in frames of the model. A dropped frame and a wholly hidden one are the same thing."""

    def __init__(self, forecaster: Forecaster, scene: Scene) -> None:
        self.forecaster, self.noise = forecaster, scene.noise / forecaster.scale
        zeros = torch.zeros_like(forecaster.deviation)
        self.nothing = _Entry(-math.inf, zeros, zeros[0] + 1)
        self.history: deque[_Entry] = deque()
        self.features: Features | None = None  # of the last frame in which anything was seen
        self.looked = -math.inf  # and its time
        self.fresh = zeros[0].bool()  # the pixels that it showed, and that have no stored forecast yet
        self.seen_at = torch.full_like(zeros[0], -math.inf, dtype=torch.float64)
        self.stored: tuple[Tensor, Tensor] | None = None  # each hidden pixel's forecast from `seen_at`

    def predict(self, time: float) -> tuple[Tensor, Tensor]:
        """The anomaly and its std at a time after the last frame."""
        mean, spread = self._prior(time)
        return self._in_pixels(mean, spread * self.forecaster.deviation)

    def _in_pixels(self, mean: Tensor, std: Tensor) -> tuple[Tensor, Tensor]:
        return mean * self.forecaster.scale, std * self.forecaster.scale

    def _prior(self, time: float) -> tuple[Tensor, Tensor]:
        if self.features is None:
            return self.nothing.values, self.nothing.doubt
        lead = time - self.looked
        whole = round(lead)
        return self.forecaster.at(self.features, whole if whole and abs(lead - whole) < _SAME_TIME else lead)

    def remember(self, time: float, anomaly: Tensor, hidden: Tensor | None) -> None:
        """Add a frame to the history without running the network."""
        if self.history:
            last = self.history[-1].time
            missed = round(time - last) - 1
            for index in range(max(1, missed - LAGS[-1]), missed + 1):
                moment = last + (time - last) * index / (missed + 1)
                self.history.append(_Entry(moment, *self._fill(moment, torch.ones_like(self.fresh))))
        values, doubt = anomaly / self.forecaster.scale, torch.zeros_like(self.nothing.doubt)
        if hidden is not None:
            guess, unsure = self._fill(time, hidden)
            values, doubt = torch.where(hidden, guess, values), unsure * hidden
        self.history.append(_Entry(time, values, doubt))
        while len(self.history) > 1 and self.history[1].time <= time - LAGS[-1]:
            self.history.popleft()

    def _fill(self, time: float, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """For the hidden pixels, the forecast that was made when each was last seen, and its doubt."""
        new = hidden & self.fresh
        if self.features is not None and new.any():
            if self.stored is None:
                shapes = (self.nothing.values.shape, self.nothing.doubt.shape)
                self.stored = (
                    new.new_zeros(HORIZON + 1, *shapes[0]).float(),
                    new.new_ones(HORIZON + 1, *shapes[1]).float(),
                )
            lines = (new.any(1).nonzero(), new.any(0).nonzero())
            rows, columns = (slice(int(line[0]) // 2 * 2, int(line[-1]) // 2 * 2 + 2) for line in lines)
            box = (..., rows, columns)
            tables = self.forecaster.table(self.features.within(rows, columns))
            for store, table in zip(self.stored, tables, strict=True):
                store[box] = torch.where(new[box], table, store[box])
            self.seen_at[new] = self.looked
            self.fresh = self.fresh & ~new
        if self.stored is None:
            return self.nothing.values, self.nothing.doubt
        lead = (time - self.seen_at).clamp(0, 1e6).float()
        first = lead.clamp_max(HORIZON - 1).long()
        part = (lead - first).clamp_max(1)

        def look_up(store: Tensor) -> Tensor:
            before, after = (store.gather(0, (first + step).expand_as(store[:1]))[0] for step in (0, 1))
            return before.lerp(after, part)

        mean, spread = faded(look_up(self.stored[0]), look_up(self.stored[1]), lead)
        return mean, spread.clamp_min(1e-3)

    def _recall(self, time: float) -> _Entry:
        """The history at any time, interpolated between frames."""
        earlier = self.nothing
        for entry in self.history:
            if abs(entry.time - time) < _SAME_TIME:
                return entry
            if entry.time > time:
                if earlier is self.nothing:
                    return entry if entry.time - time < 0.5 else self.nothing
                part = (time - earlier.time) / (entry.time - earlier.time)
                return _Entry(time, earlier.values.lerp(entry.values, part), earlier.doubt.lerp(entry.doubt, part))
            earlier = entry
        return earlier

    def look(self) -> None:
        """Run the network on the history up to its newest frame."""
        newest = self.history[-1]
        entries = [newest, *(self._recall(newest.time - lag) for lag in LAGS[1:])]
        values, doubts = torch.stack([e.values for e in entries]), torch.stack([e.doubt for e in entries]).clamp_max_(1)
        self.features, self.looked, self.fresh = self.forecaster.look(values, doubts), newest.time, newest.doubt == 0

    def step(self, time: float, anomaly: Tensor, hidden: Tensor | None) -> Estimate:
        """Take in a frame of which something is seen."""
        expected, spread = self._prior(time)
        spread = spread * self.forecaster.deviation
        self.remember(time, anomaly, hidden)
        self.look()
        seen = self.history[-1].values
        densities = log_density(seen - expected, spread)

        # The share of the surprise that is sensor noise is taken out of a seen pixel.
        noise_share = (self.noise**2 / (spread * spread)).clamp_max_(0.8)
        mean, std = seen.lerp(expected, noise_share), spread * (noise_share * (1 - noise_share)).sqrt_()
        if hidden is not None:
            assert self.features is not None
            filled, unsure = self.forecaster.at(self.features, 0)
            stale = self._recall(time - _FRESH).doubt > 0
            share = fill_share(self.features.doubt[None])[0, 0] * stale
            filled = torch.where(stale, filled, seen) + (1 - share) * _spill(seen - expected, hidden)
            unsure = self.history[-1].doubt.lerp(unsure, share)
            mean, std = torch.where(hidden, filled, mean), torch.where(hidden, unsure * self.forecaster.deviation, std)
            densities *= ~hidden
        count = densities.numel() if hidden is None else len(densities) * int((~hidden).sum())
        log_likelihood = float(densities.sum(dtype=torch.float64)) - count * math.log(self.forecaster.scale)
        return Estimate(*self._in_pixels(mean, std), log_likelihood, count)
