"""`train_prior`: the loop that both methods share, with validation, exact resuming and a stop on divergence."""

import copy
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from fluidmodel.core.devices import Seed, cpu_generator, draw_seed
from fluidmodel.core.errors import FluidModelError, check_count
from fluidmodel.core.progress import progress
from fluidmodel.core.scores import psnr
from fluidmodel.core.workers import agreed
from fluidmodel.priors.field import FieldOfExperts
from fluidmodel.restoration.posterior import default_iterations, most_probable, regulariser
from fluidmodel.training.contrastive import ContrastiveDivergence
from fluidmodel.training.crops import Crops, Data, gather
from fluidmodel.training.flow_data import flow_examples
from fluidmodel.training.learner import Diverged, Learner
from fluidmodel.training.through_flow import ThroughFlow
from fluidmodel.training.through_solver import ThroughSolver

Method = ContrastiveDivergence | ThroughSolver | ThroughFlow

VALIDATION_SIGMA = 25.0
_CHECK_EVERY = 250
_VALIDATION_VALUES = 2**18
_COLLAPSE_DB = 3.0


@dataclass(frozen=True)
class Check:
    """The state of training, at a moment when the prior is fit to be saved and resumed."""

    step: int
    figures: dict[str, float]  # means since the last check
    psnr: float | None  # of denoising held-out crops at σ 25; None for flow, and for crops too small to denoise
    examples: Callable[[], tuple[Tensor, Tensor]]  # clips (B, C, T, H, W) of data, and samples or denoised ones


@torch.no_grad()
def _validate(prior: FieldOfExperts, crops: Crops, seed: int) -> float | None:
    side = 128 if prior.frames == 1 else 48
    shape = crops.largest((3 * prior.frames - 2, side, side))
    if prior.channels == 2 or min(shape[1:]) < 2 * prior.size:
        return None
    generator = cpu_generator(seed)
    clean = crops.draw(min(32, math.ceil(_VALIDATION_VALUES / math.prod(shape))), shape, generator)
    noisy = (clean + VALIDATION_SIGMA / 255 * torch.randn(clean.shape, generator=generator)).to(prior.device)
    sigma = noisy.new_full((len(noisy),), VALIDATION_SIGMA)
    experts = regulariser(prior, sigma, prior.channels)
    iterations = default_iterations(prior, VALIDATION_SIGMA, prior.channels)
    return agreed(float(psnr(most_probable(experts, noisy, sigma, iterations)[0].cpu(), clean).mean()))


def _resume(prior: FieldOfExperts, learner: Learner, identity: dict[str, Any]) -> dict[str, Any]:
    state = prior.training_state
    if state is None:
        raise FluidModelError("This prior holds no training to resume. Give the prior.pt of an earlier run.")
    changed = [key for key, value in identity.items() if state["identity"].get(key) != value]
    if changed:
        raise FluidModelError(f"The run to resume had another {changed[0]}. Give the same data, seed and settings.")
    learner.optimiser.load_state_dict(copy.deepcopy(state["optimiser"]))
    learner.memory = copy.deepcopy(state["memory"])
    return state


def train_prior(
    prior: FieldOfExperts,
    data: Data,
    method: Method | None = None,
    *,
    steps: int | None = None,
    seed: Seed = 0,
    resume: bool = False,
    on_check: Callable[[Check], None] | None = None,
) -> FieldOfExperts:
    """Train `prior` in place, on its device, and return it.

    data: images (N, C, H, W), a video, or a list of images and videos of any sizes. For a prior in space and time a
        tensor is one clip. Every 16th image, or run of frames, is held out. For flow it is fields (2, H, W), NaN
        where unknown, or the clips of `synthetic_flows`.
    method: by default `ThroughSolver()` for an adaptive field, and `ContrastiveDivergence()` for any other.
    steps: in place of the method's.
    resume: go on from the prior's last check. With the same steps and threads, the end is that of an unbroken run.
    """
    if not isinstance(prior, FieldOfExperts):
        raise FluidModelError(
            f"train_prior takes a FieldOfExperts first and then the data, not a {type(prior).__name__}."
        )
    method = method or (ThroughSolver() if prior.adaptive else ContrastiveDivergence())
    if not isinstance(method, Method):
        raise FluidModelError(
            f"method must be a ContrastiveDivergence(), ThroughSolver() or ThroughFlow(), not {method!r}."
        )
    prior.float().requires_grad_()
    method = method if steps is None else replace(method, steps=steps)
    for name, least in (("steps", 1), ("batch", 1), ("crop", prior.size)):
        check_count(name, getattr(method, name), least)
    method.check(prior)
    generator = cpu_generator(seed)
    base_seed = draw_seed(generator)
    channels = 4 if isinstance(method, ThroughFlow) else prior.channels
    data = flow_examples(data, pictures=channels == 4, seed=base_seed) if prior.channels == 2 else data
    training, validation = gather(data, channels, method.shape(prior), generator)
    learner = method.learner(prior, training, generator)
    settings = {key: value for key, value in asdict(method).items() if key != "steps"}
    identity = {"method": type(method).__name__, "seed": base_seed, "data set": training.fingerprint(), **settings}
    state: dict[str, Any] = _resume(prior, learner, identity) if resume else {"step": 0, "best": -math.inf}
    good = copy.deepcopy(prior.state_dict())

    def check(step: int, logs: list[dict[str, float]]) -> None:
        nonlocal state, good
        score = _validate(prior, validation, base_seed)
        if not all(value.isfinite().all() for holes in (False, True) for value in prior.experts(holes=holes).tensors):
            raise Diverged("the weights are not finite")
        if score is not None and prior.adaptive and not score > state["best"] - _COLLAPSE_DB:
            raise Diverged(f"the validation PSNR fell from {state['best']:.2f} to {score:.2f} dB")
        kept = copy.deepcopy({"optimiser": learner.optimiser.state_dict(), "memory": learner.memory})
        state = {"step": step, "best": max(state["best"], score or -math.inf), "identity": identity, **kept}
        prior.training_state, good = state, copy.deepcopy(prior.state_dict())
        if on_check:
            figures = {name: fmean(log[name] for log in logs if name in log) for name in sorted(set().union(*logs))}
            figures |= learner.validate(validation, base_seed)
            on_check(Check(step, figures, score, lambda: learner.examples(cpu_generator(base_seed))))

    step, logs = state["step"], []
    try:
        check(step, [])
        for step in progress(range(state["step"] + 1, method.steps + 1), "Training"):
            rate = min(1, step / 10, 1.3 * (1 - (step - 1) / method.steps))
            with torch.enable_grad():
                logs.append(learner.learn(step, rate, cpu_generator(base_seed + step)))
            if step % _CHECK_EVERY == 0 or step == method.steps:
                check(step, logs)
                logs = []
    except Diverged as error:
        raise FluidModelError(
            f"Training diverged at step {step}: {error}. "
            f"The prior is kept as it was at step {state['step']}. Lower the rate."
        ) from error
    finally:  # after an interruption too, so that the weights are those of the training state
        prior.load_state_dict(good)
        prior.zero_grad()
    return prior
