"""`optical_flow` and `video_flow`."""

from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice, pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fluidmodel.core.devices import full_precision
from fluidmodel.core.errors import FluidModelError
from fluidmodel.core.frames import Array, Frames, as_pictures, check_finite, check_scale, luma, to_float, video_blocks
from fluidmodel.core.limits import check_flow_pixels
from fluidmodel.core.memory import check_memory, check_result, narrower
from fluidmodel.flow.confidence import confidence as confidence_of
from fluidmodel.flow.neighbours import Solved, with_neighbours
from fluidmodel.flow.settings import PRESETS, PRIORS, Settings
from fluidmodel.flow.solver import solve
from fluidmodel.flow.spatial_term import check_flow_prior, spatial_term
from fluidmodel.priors.field import FieldOfExperts
from fluidmodel.priors.loading import Prior, as_prior

LEAST_SIDE = 8
_BATCH_PIXELS = {"cpu": 2**18, "cuda": 2**22}  # smaller pictures are solved together
_SOLVER_BYTES = 420  # a pixel, at the peak of the hungriest preset


class Flow(NamedTuple):
    flow: Tensor
    confidence: Tensor


@cache
@torch.inference_mode(False)
def _shipped(name: str) -> FieldOfExperts:
    """Loading it would be a good part of the time for a small pair."""
    return as_prior(name)


def _chosen(preset: str | None, prior: Prior | None, changes: dict[str, Any]) -> tuple[Settings, FieldOfExperts | None]:
    """Either of a preset and a prior implies the other. A prior that saw no solver is of the published kind."""
    field = None if prior is None else as_prior(prior)
    if field is not None:
        check_flow_prior(field)
    implied = "rigid" if field is None else field.flow_preset or "roth_black"
    name = implied if preset is None else str(preset).casefold()
    if name not in PRESETS:
        raise FluidModelError(f"preset must be one of {', '.join(PRESETS)}, not {preset!r}.")
    settings = PRESETS[name].changed(**changes)
    if settings.spatial == "experts":
        return settings, field or _shipped(PRIORS.get(name, "rigid"))
    if field is not None:
        raise FluidModelError(f"A prior is not used with preset={name} and spatial={settings.spatial}. Leave one out.")
    return settings, None


def _check_size(first: Tensor, second: Tensor, least: int) -> None:
    (height, width), (other_height, other_width) = first.shape[2:], second.shape[2:]
    if (height, width) != (other_height, other_width):
        raise FluidModelError(
            f"The first frame is {width} × {height} and the second {other_width} × {other_height}. "
            "Flow needs frames of one size."
        )
    if min(height, width) < least:
        raise FluidModelError(f"The frames are {width} × {height}. Flow needs {least} pixels or more along each side.")
    check_flow_pixels(width, height)


class FlowEstimator:
    """A preset with its prior. Frames are solved on `device`, or else where they are."""

    def __init__(
        self, preset: str | None, prior: Prior | None, changes: dict[str, Any], device: torch.device | None = None
    ) -> None:
        (self.settings, self.prior), self.device = _chosen(preset, prior, changes), device

    def _batch(self, frame: Tensor) -> int:
        return max(1, _BATCH_PIXELS.get((self.device or frame.device).type, 1) // frame.shape[-2:].numel())

    def _ready(self, first: Tensor, second: Tensor, held: int = 0) -> tuple[Tensor, Tensor]:
        """`held` is how many solved pairs are kept meanwhile."""
        _check_size(first, second, max(LEAST_SIDE, self.prior.size if self.prior else 0))
        (channels, height, width), device = first.shape[1:], self.device or first.device
        needed = height * width * (_SOLVER_BYTES + held * 4 * (3 * channels + 8))  # the floats of a Solved
        check_memory(f"Flow at {width} × {height}", needed, narrower(width), device)
        for pictures in (first, second):
            check_finite(pictures)
            check_scale(pictures)
        first, second = (to_float(pictures.to(device)) for pictures in (first, second))
        return (first, second) if first.shape[1] == second.shape[1] else (luma(first), luma(second))

    @full_precision
    def pairs(self, first: Tensor, second: Tensor, *, confidence: bool) -> list[Tensor]:
        """The flow between (B, C, H, W) pictures, and its confidence if asked for."""
        if len(first) != len(second):
            raise FluidModelError(f"There are {len(first)} first frames and {len(second)} second ones. Give pairs.")
        term, results = spatial_term(self.settings, self.prior, self.device or first.device), []
        for pictures in zip(first.split(self._batch(first)), second.split(self._batch(first)), strict=True):
            with torch.inference_mode():  # which makes each of the thousands of small calls quicker
                ready = self._ready(*pictures)
                flow = solve(*ready, term, self.settings).flow
                results.append([flow, confidence_of(*ready, flow)] if confidence else [flow])
        return [torch.cat(parts) for parts in zip(*results, strict=True)]

    def _alone(self, frames: Iterable[Tensor]) -> Iterator[Solved]:
        pairs = pairwise(frames)
        for pair in pairs:
            batch = [pair, *islice(pairs, self._batch(pair[0]) - 1)]
            first, second = map(torch.stack, zip(*batch, strict=True))
            first, second = self._ready(first, second, held=2 * self.settings.neighbours + 1)
            solution = solve(first, second, spatial_term(self.settings, self.prior, first.device), self.settings)
            tensor = solution.pair.tensor(solution.flow) if self.settings.neighbours else solution.flow[:, :0]
            parts = first, second, solution.flow, tensor, solution.guide.clone()
            del solution
            yield from map(Solved, *(part.split(1) for part in parts))

    def video(self, frames: Frames, *, confidence: bool) -> Iterator[list[Tensor]]:
        """The same as `pairs`, for each frame and the next in turn."""
        single = (frame.clone() for block in video_blocks(frames) for frame in block)  # a reader may reuse its buffer
        solved = with_neighbours(self._alone(single), self.prior, self.settings)

        @full_precision
        def advance() -> list[Tensor]:
            if (pair := next(solved, None)) is None:
                return []
            return [pair.flow, confidence_of(pair.first, pair.second, pair.flow)] if confidence else [pair.flow]

        if not (first := advance()):
            raise FluidModelError("Flow needs two frames or more. Give a longer clip, or a second image.")
        yield first
        yield from iter(advance, [])


def optical_flow(
    first: Array,
    second: Array,
    preset: str | None = None,
    *,
    prior: Prior | None = None,
    confidence: bool = False,
    **settings: Any,
) -> Tensor | Flow:
    """The flow (2, H, W) from one image (C, H, W) to another: pixels to the right and down, on the first one's grid.

    Batches (B, C, H, W) give (B, 2, H, W).
    preset: "rigid", "fast", "fluid", or a classic method (docs/flow.md). By default the prior's, or "rigid".
    prior: "rigid", "fluid", or a field of experts that was trained on flow.
    confidence: return `.flow` and `.confidence`, which is (H, W) in 0..1.
    settings: changes to the preset, such as `weight=`.
    """
    results = FlowEstimator(preset, prior, settings).pairs(
        as_pictures(first), as_pictures(second), confidence=confidence
    )
    results = [result[0] for result in results] if first.ndim == 3 else results
    return Flow(*results) if confidence else results[0]


def video_flow(
    frames: Frames, preset: str | None = None, *, prior: Prior | None = None, confidence: bool = False, **settings: Any
) -> Tensor | Flow:
    """The flow (T − 1, 2, H, W) from each frame to the next. Where it is steady, neighbouring frames refine it.

    The options are those of `optical_flow`.
    """
    check_result(frames, 3 if confidence else 2, per_channel=False)
    pairs = FlowEstimator(preset, prior, settings).video(frames, confidence=confidence)
    results = [torch.cat(parts) for parts in zip(*pairs, strict=True)]
    return Flow(*results) if confidence else results[0]
