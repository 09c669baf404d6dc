"""A first guess for holes. Inpainting then denoises that guess, with the known pixels held."""

from torch import Tensor
from torch.nn.functional import avg_pool3d, interpolate, pad

HOLE_SIGMA = 25.0  # the guess counts as having this much noise
_RELAXATIONS = 12


def membrane(x: Tensor, known: Tensor) -> Tensor:
    """Holes take their values from a copy of half the size, which is filled likewise and then relaxed like a membrane.

    x is (B, C, T, H, W), and `known` is the share of each pixel that is. The solver cannot move a large hole's level.
    """
    if known.all():
        return x
    window = [min(2, side) for side in x.shape[2:]]
    sums, weights = (avg_pool3d(values, window, ceil_mode=True) for values in (x * known, known))
    means = sums / weights.clamp_min(1e-30)
    coarse, trust = membrane(means, weights), weights.sqrt()
    for _ in range(0 if weights.all() else _RELAXATIONS):
        around = avg_pool3d(pad(coarse, [1] * 6, mode="replicate"), 3, 1)
        coarse = around.lerp_(means, trust)
    return x.where(known > 0, interpolate(coarse, x.shape[2:], mode="trilinear"))
