"""How near two pictures are."""

from torch import Tensor


def psnr(pictures: Tensor, truth: Tensor) -> Tensor:
    """In dB for each item of a batch in 0..1, after clipping to that range."""
    return -10 * (pictures.clamp(0, 1) - truth).square().flatten(1).mean(1).clamp_min(1e-12).log10()
