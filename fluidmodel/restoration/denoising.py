"""Removing white Gaussian noise from images and video."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import hardshrink

from fluidmodel.core.devices import Seed, cpu_generator, full_precision
from fluidmodel.core.errors import FluidModelError, check_positive
from fluidmodel.core.frames import Array, Frames, as_pictures, check_scale, to_float
from fluidmodel.core.memory import check_result, check_work
from fluidmodel.core.progress import progress
from fluidmodel.priors.field import FieldOfExperts
from fluidmodel.priors.loading import Prior, load_prior
from fluidmodel.restoration.inputs import (
    Posterior,
    as_result,
    check_effort,
    clip_tiles,
    is_grey,
    picture_prior,
    video_windows,
)
from fluidmodel.restoration.moments import moments
from fluidmodel.restoration.noise import LEAST_SIGMA, clipped_ends, estimate_sigma, exposures, unclipped
from fluidmodel.restoration.posterior import default_iterations, most_probable, regulariser

MAX_SIGMA = 255.0
_VALUE_BYTES, _WITH_SAMPLES = 16, 24  # beside the tile that is being solved


@dataclass
class Denoiser:
    """Gives layers (1 or 2, T, C, H, W): the picture, and with `samples` its deviation. `used` is the last σ."""

    prior: FieldOfExperts
    sigma: float | None
    iterations: int | None
    samples: int | None
    generator: torch.Generator
    device: torch.device | None = None  # where to work; by default where the pictures are
    used: float = 0.0

    def __post_init__(self) -> None:
        check_effort(self.iterations, self.samples)
        if self.sigma is not None:
            check_positive("sigma", self.sigma)
            if self.sigma > MAX_SIGMA:
                raise FluidModelError(
                    f"sigma is in 8-bit grey levels even for 16-bit input, so at most 255, not {self.sigma:g}."
                )

    def _solve(self, prior: FieldOfExperts, frames: Tensor) -> Tensor:
        layers = torch.empty(1 if self.samples is None else 2, *frames.shape, device=frames.device)
        frames = frames[:, :1] if prior.channels == 1 and is_grey(frames) else frames
        device = self.device or frames.device
        sigma, ends = torch.tensor([self.used], device=device), clipped_ends(frames)
        experts = regulariser(prior, sigma, frames.shape[1])
        iterations = self.iterations or default_iterations(prior, self.used, frames.shape[1])
        parts = clip_tiles(frames)
        for tile in progress(parts, "Tiles") if len(parts) > 1 else parts:
            noisy = to_float(frames[tile.outer].to(device)).transpose(0, 1)[None]
            result = most_probable(experts, noisy, sigma, iterations)[0]
            if self.samples is not None:
                result = moments(experts, noisy, sigma, result, self.samples, self.generator)
            result[0] = unclipped(result[0], self.used, ends).clamp_(0, 1)
            layers[tile.inner] = result[tile.kept].transpose(1, 2).to(layers.device)
        return layers

    @full_precision
    def clip(self, frames: Tensor) -> Tensor:
        frames = as_pictures(frames)
        value_bytes = _VALUE_BYTES if self.samples is None else _WITH_SAMPLES
        check_work("Denoising", frames, value_bytes * frames.shape[:2].numel())
        check_scale(frames)
        self.prior.check_fits((self.prior.frames, *frames.shape[2:]))
        self.used = max(LEAST_SIGMA, estimate_sigma(frames) if self.sigma is None else float(self.sigma))
        if self.prior.frames == 1:
            return self._solve(self.prior, frames)
        # Filters in time take noise that repeats for still texture. So each exposure is denoised once.
        sources = exposures(frames, self.used if self.sigma is None else min(self.used, estimate_sigma(frames)))
        fresh = sorted(set(sources))
        prior = self.prior if len(fresh) >= self.prior.frames else load_prior("natural")
        if len(fresh) == len(frames):
            return self._solve(prior, frames)
        layers = self._solve(prior, torch.stack([frames[index] for index in fresh]))
        layers = layers[:, [fresh.index(source) for source in sources]]
        for picture, frame, source in zip(layers[0], frames, sources, strict=True):
            picture.add_(hardshrink(to_float(frame) - to_float(frames[source]), 2 * self.used / 255)).clamp_(0, 1)
        return layers

    def video(self, frames: Frames) -> Iterator[Tensor]:
        for window, kept in video_windows(frames, self.prior):
            yield self.clip(window)[:, kept]


def denoise(
    image: Array,
    sigma: float | None = None,
    *,
    prior: Prior | None = None,
    iterations: int | None = None,
    samples: int | None = None,
    seed: Seed = 0,
) -> Tensor | Posterior:
    """An image (C, H, W), or a batch of unrelated ones, without its noise: floats in 0..1 of the same shape.

    sigma: the noise's deviation in 8-bit grey levels. By default it is estimated for each image.
    prior: a field, a file or a shipped name. By default `natural`, and for video `water`.
    iterations: of the solver. More than the default seldom helps.
    samples: return the posterior's `.mean` and `.std`, from this many samples.
    """
    denoiser = Denoiser(picture_prior(prior, video=False), sigma, iterations, samples, cpu_generator(seed))
    layers = torch.cat([denoiser.clip(one) for one in as_pictures(image).split(1)], 1)
    return as_result(layers.view(-1, *image.shape))


def denoise_video(
    frames: Frames,
    sigma: float | None = None,
    *,
    prior: Prior | None = None,
    iterations: int | None = None,
    samples: int | None = None,
    seed: Seed = 0,
) -> Tensor | Posterior:
    """As `denoise`, for frames (T, C, H, W) or a stream of them. An estimated σ follows the noise through the video."""
    denoiser = Denoiser(picture_prior(prior, video=True), sigma, iterations, samples, cpu_generator(seed))
    check_result(frames, 1 if samples is None else 2, per_channel=True)
    return as_result(torch.cat(list(denoiser.video(frames)), 1))
