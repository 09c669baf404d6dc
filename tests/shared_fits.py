"""Fits whose results must not depend on the number of workers. test_workers.py runs this alone and under torchrun."""

import sys
from unittest.mock import patch

import torch
from conftest import scene

import fluidmodel as fm
from fluidmodel.core import streams
from fluidmodel.reduction import matrix
from fluidmodel.surface import network
from fluidmodel.training.learner import Learner


def flat(parameters):
    return torch.cat([value.grad.flatten() for value in parameters if value.grad is not None])


def forecaster_gradients(model, frames):
    """In float32, since bfloat16 rounds each worker's part."""
    found, clip = [], torch.nn.utils.clip_grad_norm_

    def spy(parameters, most):
        found.append(flat(parameters := list(parameters)))
        return clip(parameters, most)

    with patch.object(torch.nn.utils, "clip_grad_norm_", spy), patch.object(network, "cpu_has", lambda feature: False):
        model.fit(frames, 5)
    return torch.cat(found)


def prior_gradients(data, method, **shape):
    """Of two steps of no length, since an optimiser's first steps magnify rounding."""
    found, descend = [], Learner.descend

    def spy(learner, rate):
        found.append(flat(value for group in learner.optimiser.param_groups for value in group["params"]))
        descend(learner, 0)

    prior = fm.FieldOfExperts(4, 3, adaptive=isinstance(method, fm.ThroughSolver), **shape)
    with patch.object(Learner, "descend", spy):
        fm.train_prior(prior, data, method, steps=2)
    return torch.cat(found)


def results():
    frames = fm.synthetic_sea(61, fps=5, width=32, height=24, gray=True, peak_period=6, seed=2).frames
    found = {}
    with patch.object(streams, "CACHE_BYTES", 100_000), patch.object(matrix, "CACHE_BYTES", 100_000):
        for solver in ("gram", "krylov", "randomized"):
            for name, data in {"tensor": frames, "stream": streams.Replay(lambda: iter(frames.split(40)))}.items():
                pca = fm.PCA(6, solver=solver).fit(data)
                found |= {f"{solver}, {name}": pca.components, f"{solver}, {name}, embedding": pca.embedding}
        for landmarks in (100, 400):
            dmap = fm.DiffusionMap(4, landmarks=landmarks, epsilon="max").fit(frames)
            found |= {f"{landmarks} landmarks": dmap.embedding, f"{landmarks} landmarks, back": dmap.components}

    model = fm.SurfaceModel(steps=3)
    found["forecaster"] = forecaster_gradients(model, frames[:150])
    found |= {"calibration": model.views[0].forecaster.calibration, "scene": model.views[0].scene.deviation}
    variance = model.state.residual * model.state.components.shape[1] + model.state.variances().sum()
    found |= {"detail": model.views[0].detail.settings, "variance": variance}

    pictures = [scene(40, 48, seed=seed) for seed in range(3)]
    for sampler in ("hmc", "gibbs"):
        method = fm.ContrastiveDivergence(batch=9, crop=7, n_crops=50, leapfrogs=3, sampler=sampler, persistent=True)
        found[sampler] = prior_gradients(pictures, method)
    found["solver"] = prior_gradients(pictures, fm.ThroughSolver(batch=3, crop=16))
    flows = list(fm.synthetic_flows("fluid", 2, width=48, height=40))
    found["flow"] = prior_gradients(flows, fm.ThroughFlow(batch=4, crop=24), channels=2)
    return found


if __name__ == "__main__":
    with fm.workers("cpu"):
        torch.save(results(), f"{sys.argv[1]}{torch.distributed.get_rank()}.pt")
