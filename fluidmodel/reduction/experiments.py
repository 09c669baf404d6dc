"""The experiments of Amorim et al., "An Image-Based Fluid Surface Pattern Model", and one that the paper lacks."""

from itertools import combinations

import torch
from torch import Tensor

from fluidmodel.core.devices import Seed, cpu_generator
from fluidmodel.core.frames import in_blocks, to_float, unit_scale
from fluidmodel.core.streams import FrameStream
from fluidmodel.reduction.diffusion_map import choose_bandwidth, diffusion_eigenpairs, squared_distances
from fluidmodel.reduction.matrix import Matrix
from fluidmodel.reduction.pca import PCA
from fluidmodel.reduction.reducer import Reducer
from fluidmodel.reduction.subspace import subspace_distance

PUBLISHED_COMPONENTS = 3
PUBLISHED_TIME = 2


def run_to_run_distances(frames: Tensor, runs: int, seed: Seed, **settings: int) -> Tensor:
    """The distance between the principal subspaces from each pair of runs of the randomized SVD."""
    generator = cpu_generator(seed)
    fits = [PCA(PUBLISHED_COMPONENTS, solver="randomized", seed=generator, **settings).fit(frames) for _ in range(runs)]
    return torch.tensor([subspace_distance(one.components, other.components) for one, other in combinations(fits, 2)])


def spectra(frames: Tensor, count: int) -> dict[str, Tensor]:
    """The leading PCA variances, and the diffusion eigenvalues after the trivial one for each rule of ε."""
    gram = Matrix(FrameStream.of(frames), frames.device, centred=True).gram() * unit_scale(frames.dtype) ** 2
    distances, count = squared_distances(gram), min(count, len(frames) - 1)
    result = {"pca": torch.linalg.eigvalsh(gram).flip(0)[:count].clamp_min(0) / (len(frames) - 1)}
    for rule in ("max", "median"):
        result[f"diffusion_{rule}"] = diffusion_eigenpairs(distances, choose_bandwidth(distances, rule), count)[0]
    return result


def explained_variance(reducer: Reducer, frames: Tensor, origin: Tensor) -> Tensor:
    """The share of the frames' squared distance from `origin` that the first 1, 2, ... q coordinates reconstruct."""
    coordinates, components = reducer.transform(frames).double(), reducer.components
    total, error, overlaps = 0.0, 0.0, []
    for block in map(to_float, in_blocks(frames)):
        offsets = (block - reducer.mean).flatten(1)
        total, error = total + float((block - origin).square().sum()), error + float(offsets.square().sum())
        overlaps.append((offsets @ components.T).double())
    # ‖y − Σ z·c‖² = ‖y‖² − 2·Σ z·(y·c) + ΣΣ z·z'·(c·c'), so no reconstruction need be formed.
    linear = (coordinates * torch.cat(overlaps)).sum(0).cumsum(0)
    quadratic = ((coordinates.T @ coordinates) * (components @ components.T)).cumsum(0).cumsum(1).diagonal()
    return 1 - (error - 2 * linear + quadratic) / max(total, 1e-30)
