"""Faults of a camera, told from its pictures and from how they looked while it was sound (docs/monitor.md)."""

import math
from dataclasses import dataclass, field
from statistics import median

import torch
from torch import Tensor

from fluidmodel.core.pyramids import resized, smoothed
from fluidmodel.seastate.steady import FIXED, detail_of, still_parts

FAULTS = {
    "dark": "The picture is dark.",
    "fogged": "The picture has lost its contrast or its sharpness.",
    "frozen": "The picture does not change.",
    "knocked": "The camera has been turned or moved.",
}
_PIXELS, _SAMPLES, _COARSE = 160 * 90, 64, (18, 32)
_MOST_PARTS, _PART_SECONDS = 4, 15  # a fault in any part of a window spoils it
_DARK = 28  # grey levels, of the brightest tenth
_FADED = 0.42  # of the usual contrast or sharpness
_ALIKE = 0.55  # the correlation of the land's detail. At one beach, sun against overcast leaves 0.84.
_MEMORY, _NEW_VIEW_AFTER = 30, 5  # windows
_BLEND = 0.3  # of each sound window in the remembered picture


@dataclass(frozen=True)
class _Look:
    """Contrasts are shares of the mean brightness."""

    mean: Tensor  # (h, w) grey levels
    land: Tensor  # (h, w): sharp and still
    ripple: Tensor  # (h, w): the contrast of fine detail that moves
    edges: Tensor  # (h, w): and of fine detail that stays
    contrast: float  # of single pictures
    swell: float  # of coarse detail that moves
    stuck: float  # the share of the time in which nothing changes

    @classmethod
    def of(cls, pictures: Tensor) -> "_Look":
        pictures = pictures[:: 1 + len(pictures) // _SAMPLES]
        mean, level = pictures.mean(0), float(pictures.mean()) + 1
        fine = detail_of(smoothed(pictures[:, None], 0.7)[:, 0], 1.2)
        energies = torch.stack([fine.var(0, correction=0), fine.mean(0).square()])
        ripple, edges = smoothed(energies[None], 2.0)[0].sqrt() / level
        swell = smoothed((pictures - mean)[:, None], 3.0).square().mean().sqrt() / level
        # A burnt-in clock may go on ticking, and a codec refreshes the picture now and then.
        lag = min(4, len(pictures) - 1)
        changed = ((pictures[lag:] - pictures[: len(pictures) - lag]).abs() > 0.3).float().mean((1, 2))
        stuck = float((changed < 0.02).float().mean())
        contrast = float(pictures.std((1, 2)).mean()) / level
        return cls(mean, still_parts(pictures), ripple, edges, contrast, float(swell), stuck)

    @property
    def levels(self) -> dict[str, float]:
        ripple, sharpness = float(self.ripple.square().mean().sqrt()), float(self.edges.quantile(0.93))
        return {"contrast": self.contrast, "swell": self.swell, "ripple": ripple, "sharpness": sharpness}


def _agreement(one: Tensor, other: Tensor) -> Tensor:
    """The local correlation of two pictures' detail, whatever the exposure."""
    first, second = detail_of(smoothed(torch.stack([one, other])[:, None], 0.7)[:, 0].add(16).log(), 3.0)
    both, *each = smoothed(torch.stack([first * second, first.square(), second.square()])[None], 3.0)[0]
    return both / (each[0] * each[1] + 1e-12).sqrt()


def _misfit(before: Tensor, now: Tensor) -> float:
    """The contrast of the broad shading that no tone curve on the earlier picture explains."""
    x, y = resized(torch.stack([before, now])[None], _COARSE)[0].flatten(1).double()
    powers = torch.linalg.qr(torch.linalg.vander((x - x.mean()) / (x.std() + 0.1), N=4))[0]
    return float((y - powers @ (y @ powers)).std() / (y.mean() + 1))


@dataclass
class Reference:
    """The sound view, as lists of numbers that can be stored."""

    pictures: list[list[list[int]]] = field(default_factory=list)  # the mean × 16; trust in land × 100; ripple × 10⁴
    history: list[dict[str, float]] = field(default_factory=list)  # each sound window's levels and misfit
    knocks: int = 0  # windows in a row

    def usual(self, name: str) -> float:
        return median(levels[name] for levels in self.history)

    def check(self, frames: Tensor, fps: float, *, calibrated: bool) -> tuple[str | None, float]:
        """The fault in (T, H, W) grey frames and the seconds at which it shows. Sound frames update the reference.

        calibrated: a view with land in it is then never replaced by the one that the camera was knocked to.
        """
        scale = min(1, math.sqrt(_PIXELS / frames[0].numel()))
        size = (
            torch.tensor(self.pictures[0]).shape
            if self.pictures
            else [round(side * scale) for side in frames.shape[1:]]
        )
        pictures = torch.cat([resized(part[:, None].float(), size)[:, 0] for part in frames.split(32)])
        seconds = len(pictures) / fps
        dark = (pictures[:, ::2, ::2].flatten(1).quantile(0.9, 1) < _DARK).nonzero()
        if len(dark) >= min(fps, len(pictures)):
            return "dark", float(dark.median()) / fps
        parts = pictures.tensor_split(max(1, min(_MOST_PARTS, int(seconds / _PART_SECONDS))))
        looks = [_Look.of(part) for part in parts]
        for number, look in reversed(list(enumerate(looks))):
            if fault := self._fault_in(look):
                return fault, (number + 0.5) * seconds / len(looks)

        levels = {name: median(look.levels[name] for look in looks) for name in looks[0].levels}
        if self.history and levels["contrast"] > self.usual("contrast") / _FADED:  # it began in fog
            self._forget()
        if self.history:
            mean, land, _ = self._stored()
            levels["misfit"] = _misfit(mean, pictures.mean(0))
            if self._has_land():
                # Until a second window confirms it, some of the land may be clouds.
                share = 0.5 if len(self.history) > 1 else 0.8
                knocked = any(_agreement(mean, look.mean)[land > 0.6].quantile(share) < _ALIKE for look in looks)
            else:
                knocked = levels["misfit"] > self._allowed_misfit(pictures, levels)
            self.knocks = self.knocks + 1 if knocked else 0
            if knocked:
                if self.knocks >= _NEW_VIEW_AFTER and not (calibrated and self._has_land() and len(self.history) > 1):
                    self._forget()
                return "knocked", seconds
        self._remember(pictures.mean(0), looks[-1], levels)
        return None, seconds

    def _forget(self) -> None:
        self.pictures, self.history, self.knocks = [], [], 0

    def _stored(self) -> Tensor:
        return torch.tensor(self.pictures) / torch.tensor([16, 100, 1e4])[:, None, None]

    def _has_land(self) -> bool:
        return bool((self._stored()[1] > 0.6).float().mean() > FIXED)

    def _fault_in(self, look: _Look) -> str | None:
        if self._fogged(look.levels):
            return "fogged"
        if look.stuck > 0.4:
            return "frozen"
        if self.history and look.swell < 0.25 * self.usual("swell"):  # under fresh noise, the last waves stay put
            _, land, ripple = self._stored()
            water = (land < 0.1) & (ripple > ripple[land < 0.1].mean())
            if (look.edges / ripple)[water].median() > 0.6:
                return "frozen"
        return None

    def _fogged(self, levels: dict[str, float]) -> bool:
        """Calm leaves the land sharp, and leaves the sky's shading on open water. Fog takes both."""
        if levels["contrast"] < 0.04 and levels["ripple"] < 0.003:
            return True
        if not self.history:
            return False
        shares = {name: value / (self.usual(name) + 1e-6) for name, value in levels.items()}
        if self._has_land():
            return shares["sharpness"] < _FADED
        blurred = shares["ripple"] < _FADED * min(1, shares["swell"]) and levels["swell"] > 0.004
        plain = levels["ripple"] > 0.008  # the waves still show well, as when the sun's glitter goes
        return blurred or shares["contrast"] < (0.7 * _FADED if plain else _FADED)

    def _allowed_misfit(self, pictures: Tensor, levels: dict[str, float]) -> float:
        """On open water only the sky's reflection stays put. Waves leave their mark on it, and so does the wind."""
        chance = _misfit(*(half.mean(0) for half in pictures.tensor_split(2))) / 2
        seen = [earlier["misfit"] for earlier in self.history if "misfit" in earlier]
        wind = 0.04 * abs(math.log((levels["ripple"] + 1e-4) / (self.usual("ripple") + 1e-4)))
        return max(0.008 if len(seen) > 1 else 0.025, 3 * chance, 3 * median(seen or [0])) + min(wind, 0.02)

    def _remember(self, mean: Tensor, look: _Look, levels: dict[str, float]) -> None:
        pictures = torch.stack([mean, look.land.float(), look.ripple])
        if self.history:
            before = self._stored()
            pictures[1] *= _agreement(before[0], mean) > 0.7
            pictures = before.lerp(pictures, max(_BLEND, 1 / (len(self.history) + 1)))
        self.pictures = (pictures * torch.tensor([16, 100, 1e4])[:, None, None]).round().long().tolist()
        self.history = [*self.history, levels][-_MEMORY:]
