"""Does a simulation look filmed? A distance between patch statistics, and the checks that a fake could not pass."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from fluidmodel.core.devices import Seed, cpu_generator
from fluidmodel.kernels.medians import in_order
from fluidmodel.kernels.products import float_product

_PATCH = (3, 7, 7)
_DIRECTIONS = 64
_TILE = 32
_CHUNK = 2048  # patches, which then stay in the cache


def patch_distance(frames: Tensor, reference: Tensor, variance: Tensor, seed: Seed = 0, count: int = 30_000) -> float:
    """The sliced Wasserstein distance between space-time patches of two (T, H, W) clips, less their mean image.

    Patches are taken at the same places in both, in proportion to `variance`, at three scales. The unit is the
    reference's deviation along each direction.
    """
    generator, device = cpu_generator(seed), frames.device
    length, down = (torch.arange(side, device=device) for side in _PATCH[:2])
    distances = []
    for scale in range(3):
        if scale:
            frames, reference, variance = (avg_pool2d(part, 2) for part in (frames, reference, variance[None]))
            variance = variance[0]
        weights = variance[3:-3, 3:-3].cpu() + 1e-20
        places = torch.multinomial(weights.flatten(), count, True, generator=generator).to(device)
        area, width = variance.numel(), variance.shape[1]
        corners = places // weights.shape[1] * width + places % weights.shape[1]
        offsets = (length[:, None] * area + down * width).flatten()  # of a patch's rows
        directions = torch.randn(math.prod(_PATCH), _DIRECTIONS, generator=generator).to(device)
        directions -= directions.mean(0)
        projections = []
        for clip in (frames, reference):
            times = torch.randint(len(clip) - 2, (count,), generator=generator).to(device)
            rows, starts = clip.flatten().unfold(0, _PATCH[2], 1), (times * area + corners)[:, None] + offsets
            patches = (rows.index_select(0, part.flatten()).view(len(part), -1) for part in starts.split(_CHUNK))
            along = torch.cat([float_product(directions.T, part) for part in patches], 1)
            projections.append(in_order(along))
        ours, theirs = projections
        distances.append(float(((ours - theirs).abs().mean(1) / theirs.std(1).clamp_min(1e-6)).mean()))
        if min(variance.shape) < 2 * _PATCH[1]:
            break
    return sum(distances) / len(distances)


@dataclass(frozen=True)
class Checks:
    """Over the tiles of the moving half of the picture. Ratios are the median tile's, to the training frames."""

    change_over_1: float  # the RMS change from one frame to the next: low is blur, high is flicker
    change_over_8: float
    deviation: float
    replayed_seconds: float  # the run of consecutive training frames that the median tile and frame is nearest to
    replayed_share: float  # the most tiles that one training frame supplies to the median frame
    tiles: int

    def strains(self) -> dict[str, float]:
        """How near each check is to failing, which it does above 1."""
        ratios = (self.change_over_1, self.change_over_8, self.deviation)
        share = self.replayed_share if self.tiles >= 6 else 0  # with fewer tiles, any two alike are over a third
        replay = max(self.replayed_seconds / 2, 3 * share)
        return {"blur": (1 - min(ratios)) / 0.25, "flicker": (max(ratios) - 1) / 0.25, "replay": replay}

    def failures(self) -> list[str]:
        return [name for name, strain in self.strains().items() if strain > 1]


def _motion(tile: Tensor) -> list[float]:
    changes = (tile[1:] - tile[:-1], tile[8:] - tile[:-8], tile - tile.mean(0))
    return [float(change.square().mean().sqrt()) for change in changes]


def _run_lengths(sources: Tensor) -> Tensor:
    """For each frame, the length of the run that it is in, of sources that go up by one or down by one."""
    lengths = []
    for step in (1, -1):
        run = torch.cat([sources.new_zeros(1), (sources.diff() != step).cumsum(0)])
        lengths.append(torch.bincount(run)[run])
    return torch.maximum(*lengths)


def check_simulation(frames: Tensor, training: Tensor, fps: float) -> Checks:
    """Compare (T, H, W) clips, less their mean image."""
    side = min(_TILE, *frames.shape[1:])
    energy = avg_pool2d(training.var(0)[None], side)[0]
    chosen = energy.flatten().topk(-(-energy.numel() // 2))
    ratios, sources = [], []
    for index in chosen.indices[chosen.values >= 1e-4 * chosen.values[0]].tolist():  # a still tile has no ratio
        top, left = (side * position for position in divmod(index, energy.shape[1]))
        ours, theirs = (clip[:, top : top + side, left : left + side].flatten(1) for clip in (frames, training))
        ratios.append([a / max(b, 1e-12) for a, b in zip(_motion(ours), _motion(theirs), strict=True)])
        sources.append(torch.cdist(ours, theirs).argmin(1).cpu())
    one, eight, deviation = torch.tensor(ratios).median(0).values.tolist()
    run = float(torch.cat([_run_lengths(source) for source in sources]).median())
    most = torch.stack([torch.bincount(frame).max() for frame in torch.stack(sources, 1)])
    return Checks(one, eight, deviation, run / fps, float(most.median()) / len(sources), len(sources))
