"""Filling holes in images and video with the pixels of least energy."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, repeat

import torch
from torch import Tensor

from fluidmodel.core.devices import Seed, cpu_generator, full_precision
from fluidmodel.core.errors import FluidModelError
from fluidmodel.core.frames import Array, Frames, as_mask, as_pictures, check_scale, to_float
from fluidmodel.core.memory import check_result, check_work
from fluidmodel.core.progress import progress
from fluidmodel.core.tiles import Index
from fluidmodel.priors.field import FieldOfExperts
from fluidmodel.priors.loading import Prior
from fluidmodel.restoration.inputs import (
    Posterior,
    as_result,
    check_effort,
    clip_tiles,
    is_grey,
    picture_prior,
    video_windows,
)
from fluidmodel.restoration.membrane import HOLE_SIGMA, membrane
from fluidmodel.restoration.moments import moments
from fluidmodel.restoration.posterior import most_probable, regulariser

_ITERATIONS = 34
_PIXEL_BYTES, _VALUE_BYTES, _WITH_SAMPLES = 12, 18, 38  # beside the tile that is being solved


def _around(holes: Tensor, margin: int) -> Index:
    rows, columns = (holes.movedim(axis, 0).flatten(1).any(1).nonzero() for axis in (-2, -1))
    return ..., *(slice(max(0, int(found[0]) - margin), int(found[-1]) + 1 + margin) for found in (rows, columns))


def as_masks(mask: Array, shape: tuple[int, ...]) -> Tensor:
    """(1 or T, H, W) bool, for pictures (T, C, H, W)."""
    mask = as_mask(mask)
    masks = mask[:, 0] if mask.ndim == 4 and mask.shape[1] == 1 else mask[None] if mask.ndim == 2 else mask
    if masks.ndim != 3 or len(masks) not in (1, shape[0]):
        raise FluidModelError(
            f"The mask's shape is {tuple(mask.shape)}. Give {tuple(shape[2:])}, or {(shape[0], *shape[2:])} for each."
        )
    if masks.shape[1:] != shape[2:]:
        raise FluidModelError(
            f"The mask is {masks.shape[2]} × {masks.shape[1]} and the picture {shape[3]} × {shape[2]}. "
            "Give a mask of the picture's size."
        )
    return masks


@dataclass
class Inpainter:
    """Gives layers (1 or 2, T, C, H, W): the picture, and with `samples` its deviation."""

    prior: FieldOfExperts
    iterations: int | None
    samples: int | None
    generator: torch.Generator
    device: torch.device | None = None  # where to work; by default where the pictures are

    def __post_init__(self) -> None:
        check_effort(self.iterations, self.samples)

    def _solve(self, x: Tensor, holes: Tensor, exposure: float) -> Tensor:
        sigma = x.new_tensor([HOLE_SIGMA * exposure])
        experts = regulariser(self.prior, sigma, x.shape[1], holes=True)
        result = most_probable(experts, x, sigma, self.iterations or _ITERATIONS, holes)[0]
        if self.samples is None:
            return result
        return moments(experts, x, sigma, result, self.samples, self.generator, holes)

    def _calibration(self, frames: Tensor, holes: Tensor) -> float:
        """What makes the 90% intervals hold where a shifted copy of the holes hides known pixels.

        Filling fixes only the energy's minimum, and not its scale. The chains' spread alone is several times too small.
        """
        shifts = (torch.rand(8, 4, generator=self.generator) * torch.tensor(holes.shape)).long().tolist()
        probes = (holes.roll(shift, (0, 1, 2, 3)) & ~holes for shift in shifts)
        probe = max(probes, key=lambda probe: min(int(probe.sum()), int((~(probe | holes)).sum())))
        if not probe.any() or (probe | holes).all():
            return 1.0
        mean, std = self._fill(frames, holes | probe)
        ratios = ((mean - to_float(frames)).abs() / std.clamp_min(1e-9)).masked_select(probe)
        return max(1.0, float(ratios.kthvalue(math.ceil(0.9 * len(ratios))).values) / 1.645)

    @full_precision
    def clip(self, frames: Tensor, masks: Tensor) -> Tensor:
        value_bytes = _VALUE_BYTES if self.samples is None else _WITH_SAMPLES
        check_work("Inpainting", frames, len(frames) * (_PIXEL_BYTES + value_bytes * frames.shape[1]))
        holes = as_masks(masks, frames.shape).to(frames.device)[:, None].expand(len(frames), -1, -1, -1)
        if holes.all():
            raise FluidModelError("The mask hides every pixel. It must be white, or True, only where they are missing.")
        layers = self._fill(frames, holes)
        if self.samples is not None:
            layers[1] *= self._calibration(frames, holes)
        return layers

    def _fill(self, frames: Tensor, holes: Tensor) -> Tensor:
        known = as_pictures(to_float(frames).masked_fill(holes, 0))  # whatever is hidden may be NaN
        check_scale(known if frames.is_floating_point() else frames)
        self.prior.check_fits((self.prior.frames, *frames.shape[2:]))
        layers = known.new_zeros(1 if self.samples is None else 2, *known.shape)
        known = known[:, :1] if self.prior.channels == 1 and is_grey(known) else known
        holes, device = holes.transpose(0, 1)[None], self.device or frames.device
        x = torch.cat([membrane(plane[None, None], (~holes).float()) for plane in known.unbind(1)], 1)
        exposure = float((known.max() / 0.9).clamp(1e-3, 1))  # 12 bits in a 16-bit file are a very dark picture
        parts = clip_tiles(known, 512**2)
        for tile in progress([tile for tile in parts if holes[tile.inner].any()], "Tiles"):
            box = _around(holes[tile.outer], self.prior.size - 1)
            part, hidden = x[tile.outer][box], holes[tile.outer][box].to(device)
            result = self._solve(part.to(device), hidden, exposure).clamp_(0, 1).to(x.device)
            if self.samples is not None:
                layers[1][tile.outer][box] = result[1].transpose(0, 1)
            part.copy_(result[:1].where(holes[tile.outer][box], part))
        layers[0] = x[0].transpose(0, 1)
        return layers

    def video(self, frames: Frames, masks: Iterable[Tensor]) -> Iterator[Tensor]:
        """`masks` gives one (H, W) for each frame."""
        masks, first = iter(masks), 0
        held: list[Tensor] = []
        for window, kept in video_windows(frames, self.prior):
            held += islice(masks, len(window) - len(held))
            if len(held) < len(window):
                raise FluidModelError("The mask ends before the video does. Give one image, or a mask for each frame.")
            if all(mask.all() for mask in held):
                raise FluidModelError(
                    f"The mask hides every pixel of frames {first} to {first + len(window) - 1}, with nothing to "
                    "fill them from. Restore the parts before and after on their own."
                )
            yield self.clip(window, torch.stack(held))[:, kept]
            advance = 2 * kept.stop - len(window)  # to the next window's first frame
            first, held = first + advance, held[advance:]


def inpaint(
    image: Array,
    mask: Array,
    *,
    prior: Prior | None = None,
    iterations: int | None = None,
    samples: int | None = None,
    seed: Seed = 0,
) -> Tensor | Posterior:
    """An image (C, H, W), or a batch of unrelated ones, as floats in 0..1 with its holes filled. The rest is unchanged.

    mask: (H, W) or (B, H, W), True where a pixel is missing.
    prior: a field, a file or a shipped name. By default `natural`, and for video `water`.
    iterations: of the solver.
    samples: return the posterior's `.mean` and `.std`, from this many samples.
    """
    inpainter = Inpainter(picture_prior(prior, video=False), iterations, samples, cpu_generator(seed))
    images = as_pictures(image, finite=False)
    masks = as_masks(mask, images.shape).expand(len(images), -1, -1)
    layers = torch.cat([inpainter.clip(*pair) for pair in zip(images.split(1), masks.split(1), strict=True)], 1)
    return as_result(layers.view(-1, *image.shape))


def inpaint_video(
    frames: Frames,
    mask: Array,
    *,
    prior: Prior | None = None,
    iterations: int | None = None,
    samples: int | None = None,
    seed: Seed = 0,
) -> Tensor | Posterior:
    """As `inpaint`, for frames (T, C, H, W) or a stream of them, with a mask (H, W) or (T, H, W)."""
    inpainter = Inpainter(picture_prior(prior, video=True), iterations, samples, cpu_generator(seed))
    check_result(frames, 1 if samples is None else 2, per_channel=True)
    mask = as_mask(mask)
    mask = mask[0] if mask.ndim > 2 and len(mask) == 1 else mask
    masks = repeat(mask) if mask.ndim <= 2 else iter(mask)
    layers = torch.cat(list(inpainter.video(frames, masks)), 1)
    if mask.ndim > 2 and next(masks, None) is not None:
        raise FluidModelError(
            f"The mask has {len(mask)} frames and the video {layers.shape[1]}. Give one for each frame."
        )
    return as_result(layers)
