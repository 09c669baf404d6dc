"""The strength of white noise, the frames that share it, and the bias that clipping it leaves."""

import math

import torch
from torch import Tensor

from fluidmodel.core.errors import FluidModelError
from fluidmodel.core.frames import Array, as_pictures, check_scale, to_float
from fluidmodel.restoration.inputs import is_grey

LEAST_SIGMA = 0.01
_SIDE, _MOST_PATCHES = 7, 40_000


def _patches(pictures: Tensor) -> Tensor:
    """(N, C, side²) from (T, C, H, W), at random places."""
    side = min(_SIDE, *(max(2, length // 4) for length in pictures.shape[2:]))
    views = pictures.unfold(2, side, 1).unfold(3, side, 1)
    places = torch.Size((len(views), *views.shape[2:4]))
    if places.numel() <= _MOST_PATCHES:
        chosen = torch.arange(places.numel())
    else:
        chosen = torch.randint(places.numel(), (_MOST_PATCHES,), generator=torch.Generator().manual_seed(0))
    frame, row, column = torch.unravel_index(chosen.to(pictures.device), places)
    signed = views.view(torch.int16) if views.dtype == torch.uint16 else views  # torch cannot index uint16
    return to_float(signed[frame, :, row, column].view(views.dtype)).flatten(2).cpu()


def _noise_floor(variances: Tensor) -> float:
    """The mean of the rising eigenvalues, less the largest until it is no more than their median (Chen et al. 2015)."""
    while len(variances) > 2 and variances.mean() > variances.quantile(0.5):
        variances = variances[:-1]
    return float(variances.mean())


def estimate_sigma(pictures: Array) -> float:
    """The deviation of white noise in an image (C, H, W) or in frames (T, C, H, W), in 8-bit grey levels.

    A picture's patches lie near a subspace, and noise fills every direction alike: the smallest eigenvalues of their
    covariance are its variance. Colour is judged by its brightness, since video stores less of the rest.
    """
    pictures = as_pictures(pictures)
    check_scale(pictures)
    if min(pictures.shape[2:]) < 4:
        raise FluidModelError("The picture is too small to estimate its noise. Give sigma.")
    patches = _patches(pictures)
    gain = 1 if is_grey(patches[..., None]) else math.sqrt(3)
    rows = patches.mean(1).double()
    clipped = ((patches == 0) | (patches == 1)).flatten(1).float().mean(1)
    usable = rows.amax(1) > rows.amin(1)  # blank borders hold no noise
    if not usable.any():
        return LEAST_SIGMA
    rows = rows[usable & (clipped <= clipped[usable].quantile(0.25))]
    rows = rows - rows.mean(1, keepdim=True)
    if len(rows) > 100 * rows.shape[1]:
        # Fine texture passes for noise, so keep the flatter half. The leading axes' noise is independent of the rest's.
        leading = torch.linalg.eigh(rows.T @ rows).eigenvectors[:, -rows.shape[1] // 4 :]
        contrast = (rows @ leading).square().sum(1)
        rows = rows[contrast <= contrast.median()]
        variances = torch.linalg.eigvalsh(rows.T @ rows / len(rows) + 1e3 * leading @ leading.T)[1 : -leading.shape[1]]
    else:
        variances = torch.linalg.eigvalsh(rows.T @ rows / len(rows))[1:]
    return max(LEAST_SIGMA, 255 * gain * math.sqrt(max(0, _noise_floor(variances))))


def exposures(frames: Tensor, sigma: float) -> list[int]:
    """For each frame, the first one that has its noise. Fresh noise would make two frames differ by 1.4σ."""
    sample, sources = to_float(frames[..., :: 1 + frames.shape[2] // 128, :: 1 + frames.shape[3] // 128]), [0]
    for index in range(1, len(frames)):
        repeats = (sample[index] - sample[sources[-1]]).square().mean().sqrt() < 0.4 * sigma / 255
        sources.append(sources[-1] if repeats else index)
    return sources


def clipped_ends(pictures: Tensor) -> tuple[bool, bool]:
    """Whether noise was cut off at black and at white, as saving a picture does."""
    least, most = torch.cat([torch.stack(to_float(picture).aminmax()) for picture in pictures]).aminmax()
    return bool(least == 0 and most <= 1), bool(most == 1 and least >= 0)


def unclipped(mean: Tensor, sigma: float, ends: tuple[bool, bool]) -> Tensor:
    """The values whose clipped noisy copies have this mean. Clipping lifts black by 0.4σ, and a denoiser keeps that."""
    if not any(ends):
        return mean
    deviation, levels = sigma / 255, torch.linspace(0, 1, 1025, dtype=torch.float64)

    def excess(distance: Tensor) -> Tensor:
        z = distance / deviation
        return deviation * ((-z.square() / 2).exp() / math.sqrt(2 * math.pi) - z * torch.special.ndtr(-z))

    means = (levels + ends[0] * excess(levels) - ends[1] * excess(1 - levels)).to(mean)
    cell = torch.bucketize(mean.contiguous(), means[1:-1])
    return (cell + (mean - means[cell]) / means.diff()[cell]) / (len(levels) - 1)
