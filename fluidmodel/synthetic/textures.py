"""Random patterns to paint moving surfaces with, and the camera that films them."""

import math

import torch
from torch import Tensor

from fluidmodel.core.pyramids import pixel_grid, smoothed

Size = tuple[int, int]


class Dice:
    """Random numbers and patterns from one generator."""

    def __init__(self, generator: torch.Generator) -> None:
        self.generator = generator

    def between(self, least: float, most: float) -> float:
        return least + (most - least) * float(torch.rand((), generator=self.generator))

    def scale(self, least: float, most: float) -> float:
        """Uniform in its logarithm."""
        return math.exp(self.between(math.log(least), math.log(most)))

    def chance(self, probability: float) -> bool:
        return self.between(0, 1) < probability

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator)

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.generator)

    def clouds(self, size: Size, slope: float, longest: float, shortest: float = 2.0, stretch: float = 1.0) -> Tensor:
        """A periodic Gaussian field of deviation 1, drawn out by `stretch` in a random direction.

        Its amplitude falls as frequency^−slope between two wavelengths.
        """
        down, across = torch.fft.fftfreq(size[0])[:, None], torch.fft.rfftfreq(size[1])
        frequency = torch.hypot(down, across)
        if stretch != 1:
            turn = self.between(0, math.pi)
            frequency = frequency.hypot((down * math.sin(turn) + across * math.cos(turn)) * math.sqrt(stretch**2 - 1))
        amplitude = (1 + (frequency * longest) ** 2) ** (-slope / 2) * (-((frequency * shortest) ** 2)).exp()
        field = torch.fft.irfft2(torch.view_as_complex(self.normal(*amplitude.shape, 2)) * amplitude, size)
        return (field - field.mean()) / field.std().clamp_min(1e-20)

    def axes(self, size: Size, turn: float | None = None) -> tuple[Tensor, Tensor]:
        """Coordinates along and across a line through a random point."""
        turn = self.between(0, 2 * math.pi) if turn is None else turn
        x, y = pixel_grid(*size) - (self.uniform(2) * torch.tensor(size[::-1])).view(2, 1, 1)
        return x * math.cos(turn) + y * math.sin(turn), y * math.cos(turn) - x * math.sin(turn)


def texture(size: Size, dice: Dice, *, built: bool = True) -> Tensor:
    """Grain or streaks with patches on them, from nearly blank to bold. About 0..1. What is built may have windows."""
    stretch = dice.scale(2, 12) if dice.chance(0.5) else 1  # wood, strata, or any surface seen at a slant
    pattern = dice.clouds(size, dice.between(0.7, 1.7), dice.scale(20, 300), dice.scale(1, 5), stretch)
    pattern *= (dice.between(0, 0.7) * dice.clouds(size, 2, 300, 40)).exp()
    if dice.chance(0.4):
        pattern += dice.between(0.5, 2) * (8 * dice.clouds(size, 2, dice.scale(20, 200), 8, stretch) - 4).tanh()
    if built and dice.chance(0.3):
        along, across = ((axis * (2 * math.pi / dice.scale(12, 80))).sin().mul(4).sigmoid() for axis in dice.axes(size))
        pattern = 0.4 * pattern + 3 * (along * across if dice.chance(0.6) else along) - 1
    brightness = dice.between(0.12, 0.7) * (0.08 * dice.clouds(size, 2, 600, 100)).exp()
    return brightness * (dice.scale(0.025, 0.45) * pattern.clamp(-3, 3)).exp()


def filmed(frames: Tensor, dice: Dice, blur: float, most_noise: float) -> Tensor:
    """(T, 1, H, W) through a lens and a sensor, as uint8. The noise is in grey levels."""
    noise = dice.scale(0.2, most_noise) * dice.normal(*frames.shape)
    return (255 * smoothed(frames, blur) + noise).round().clamp(0, 255).to(torch.uint8)
