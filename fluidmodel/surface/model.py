"""The surface model: one state for all views, and for each view its scene, detail and forecaster."""

import copy
from bisect import bisect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, tee
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from fluidmodel.core.checkpoint import write_checkpoint
from fluidmodel.core.devices import Seed, cpu_generator, single_precision
from fluidmodel.core.errors import FluidModelError, check_count
from fluidmodel.core.files import PathLike
from fluidmodel.core.frames import Array, Frames, luma
from fluidmodel.core.memory import check_memory
from fluidmodel.core.progress import progress
from fluidmodel.core.streams import FrameStream
from fluidmodel.core.workers import Share
from fluidmodel.reduction.diffusion_map import DiffusionMap
from fluidmodel.reduction.pca import PCA
from fluidmodel.reduction.reducer import Reducer
from fluidmodel.surface import inputs
from fluidmodel.surface.detail import COARSEST, Decoder, Renderer
from fluidmodel.surface.dynamics import BLOCK
from fluidmodel.surface.examples import BATCH
from fluidmodel.surface.scores import HISTORY
from fluidmodel.surface.state import State
from fluidmodel.surface.tracker import Tracker, forecast_view
from fluidmodel.surface.trainer import Check, Trainer
from fluidmodel.surface.view import View

REDUCERS = {"pca": PCA, "diffusion": DiffusionMap}
_CHECKPOINT_BYTES = 90 * 10**6  # for all views; what their other parts leave goes to the detail's dictionaries
_VIEW_BYTES = 12 * 10**6  # those other parts
_TRAINING_BYTES, _TRAINING_FRAMES = 2**30, 4096  # that a forecaster draws its crops from

PerView = Any  # a tensor; or, for a model of several views, a list with one for each


@dataclass(frozen=True)
class Forecast:
    mean: PerView  # (steps, C, H, W)
    std: PerView  # mean ± 1.645·std is the 90% interval


@dataclass(frozen=True)
class Track:
    mean: PerView  # the cleaned pictures, (T, C, H, W)
    std: PerView
    state: Tensor  # (T, q)
    state_std: Tensor
    log_likelihood: Tensor  # (T,) nats: a composite likelihood, the sum of each seen pixel's predictive log density


def default_components(streams: Sequence[FrameStream]) -> int:
    """Fewer for a short clip, whose dynamics would otherwise replay it; and for a tiny picture."""
    return max(1, min(50, len(streams[0]) // 6, sum(stream.shape[1:].numel() for stream in streams) // COARSEST**2))


class SurfaceModel(nn.Module):
    """A stochastic model of the water in fixed views.

    reducer: "pca", "diffusion", or a PCA or DiffusionMap with settings of your own, which is copied.
    detail: without it, samples are the blur that the state stands for.
    steps: the most steps that each view's forecaster trains for. With 0 it is a damped repeat of the last frame.
    """

    KIND: ClassVar[str] = "surface_model"

    def __init__(self, reducer: str | Reducer = "pca", *, detail: bool = True, steps: int = 3000) -> None:
        super().__init__()
        if not (isinstance(reducer, Reducer) or reducer in list(REDUCERS)):
            raise FluidModelError(f'reducer must be "pca", "diffusion", a PCA or a DiffusionMap, not {reducer!r}.')
        check_count("steps", steps, least=0)
        self._settings = {"reducer": reducer}  # in a dict, so that it is no submodule
        self.detail, self.steps, self.fps = detail, steps, 0.0
        self.state, self._views = State(), nn.ModuleList()

    @property
    def views(self) -> list[View]:
        if not self._views:
            raise FluidModelError("This SurfaceModel has not been fitted. Call fit first, or fluidmodel.load.")
        return [view for view in self._views if isinstance(view, View)]

    def _per_view(self, items: Sequence[Tensor]) -> PerView:
        return items[0] if len(items) == 1 else list(items)

    @torch.inference_mode(False)
    @torch.no_grad()
    @single_precision()
    def fit(
        self,
        frames: Frames | Sequence[Frames],
        fps: float | None = None,
        *,
        seed: Seed = 0,
        resume: "SurfaceModel | None" = None,
        on_check: Callable[[int, Check], None] | None = None,
    ) -> Self:
        """Learn from a tensor, a Video or a stream; or from a list of them, one for each synchronised camera.

        resume: a model that was saved during or after training on the same frames. Training goes on from there.
        on_check: called with the view's number and the losses whenever the model is fit to be saved.
        """
        streams, rate = inputs.training_streams(frames, fps)
        generator, device = cpu_generator(seed), self.state.device_for(streams[0].device)
        inputs.check_room([stream.shape for stream in streams], device)
        Share.of_batch(BATCH)  # refuses too many workers before any long work
        views = [View(stream.shape[1], generator).to(device) for stream in streams]
        for view, stream in zip(views, streams, strict=True):
            view.forecaster.set_scene(view.scene.fit(stream))
        if resume is not None:
            inputs.check_same_footage(views, resume.views)

        reducer = self._settings["reducer"]
        reducer = REDUCERS[reducer](default_components(streams)) if isinstance(reducer, str) else reducer
        self.state = State().to(device).fit(streams, copy.deepcopy(reducer), COARSEST if self.detail else 1)
        self._views, self.fps = nn.ModuleList(views), rate
        if self.detail:
            path = torch.cat(list(islice(self.state.dynamics.sample(generator), 5)))
            for index, (view, stream) in enumerate(zip(views, streams, strict=True)):
                view.detail.fit(stream, view.scene, self.state.embedding, _CHECKPOINT_BYTES // len(views) - _VIEW_BYTES)
                view.detail.calibrate(view.scene, self._decoder(index), path, self.fps)
        for view, earlier in zip(views, resume.views if resume else [], strict=False):
            view.training_state = earlier.training_state
        for index, (view, stream) in enumerate(zip(views, streams, strict=True)):
            for check in self._train(view, stream, generator):
                if on_check:
                    on_check(index, check)
        return self

    def _train(self, view: View, stream: FrameStream, generator: torch.Generator) -> Iterator[Check]:
        recent = stream.last(inputs.LEAST_FRAMES, _TRAINING_FRAMES, _TRAINING_BYTES / stream.frame_bytes)
        trainer = Trainer(view.forecaster, view.scene, recent.read(), generator)
        if view.training_state is not None:
            trainer.load_state_dict(view.training_state)
        for check in progress(trainer.train(self.steps), "Training the forecaster", self.steps - trainer.step):
            if check is not None:
                view.training_state = trainer.state_dict()
                yield check

    def _decoder(self, index: int) -> Decoder:
        size = self.views[index].shape[1:]
        return lambda states: self.state.enlarge(luma(self.state.decode(index, states)), size)

    def sample_state(self, n_steps: int, seed: Seed = 0) -> Tensor:
        """The (n_steps, q) path behind `sample` with the same seed. `state.embedding` is the training frames' path."""
        check_count("n_steps", n_steps)
        self.state.check_fitted()
        blocks = islice(self.state.dynamics.sample(cpu_generator(seed)), -(-n_steps // BLOCK))
        return torch.cat(list(blocks))[:n_steps].to(self.state.embedding)

    def stream(self, n_frames: int | None = None, seed: Seed = 0) -> Iterator[PerView]:
        """New video as blocks of frames, without end unless `n_frames` is given."""
        if n_frames is not None:
            check_count("n_frames", n_frames)
        views = self.views
        paths = tee(self.state.dynamics.sample(cpu_generator(seed)), len(views))

        def pictures(index: int) -> Iterator[Tensor]:
            view, left = views[index], n_frames
            if self.detail:
                blocks = Renderer(view.detail, view.scene, self._decoder(index), self.fps).render(paths[index])
            else:
                blocks = (self.state.decode(index, states) for states in paths[index])
            while left != 0:
                block = view.picture(next(blocks)[:left] * view.scene.deviation.sign())  # what never moved stays
                left = None if left is None else left - len(block)
                yield block

        return map(self._per_view, zip(*map(pictures, range(len(views))), strict=True))

    def sample(self, n_frames: int = 300, seed: Seed = 0) -> PerView:
        """New video, (n_frames, C, H, W), on the model's device."""
        check_count("n_frames", n_frames)
        self._check_room(n_frames, 1, "Use stream()", self.state.device)
        clips, start = [view.scene.mean.new_empty(n_frames, *view.shape) for view in self.views], 0
        for blocks in self.stream(n_frames, seed):
            for clip, block in zip(clips, blocks if isinstance(blocks, list) else [blocks], strict=True):
                clip[start : start + len(block)] = block
            start += len(block)
        return self._per_view(clips)

    def _check_room(self, frames: int, layers: int, instead: str, device: torch.device) -> None:
        needed = frames * layers * sum(view.scene.mean.nbytes for view in self.views)
        check_memory(
            f"A result of {frames} frames", needed, lambda share: f"{instead}, or {int(share * frames)} frames.", device
        )

    def tracker(self) -> Tracker:
        """For footage that comes a frame at a time."""
        return Tracker(self.views, self.state, self.fps)

    @single_precision()
    def track(
        self, frames: Frames | Sequence[Frames | None], times: Array | None = None, mask: PerView = None
    ) -> Track:
        """Infer each frame's picture and state from it and the frames before.

        frames: for several views a list, with None for a view that is missing throughout.
        times: each frame's seconds, where frames were dropped or are unevenly spaced.
        mask: (H, W) or (T, H, W), True where a pixel is hidden; for several views a list.
        """
        clips, moments = inputs.new_clips(frames, len(self.views), self.fps, times)
        masks = inputs.frame_masks(mask, len(self.views), len(moments))
        device = next(clip.device for clip in clips if clip is not None)
        self._check_room(len(moments), 2, "Use tracker()", device)
        means, stds = ([torch.empty(len(moments), *view.shape, device=device) for view in self.views] for _ in range(2))
        tracker, rest = self.tracker(), []
        sources = [list(map(inputs.frames_from, items)) for items in (clips, masks)]
        for index, seconds in enumerate(moments):
            moment = tracker.step(seconds, *(list(map(next, items)) for items in sources))
            for out, picture in zip(means + stds, moment.means + moment.stds, strict=True):
                out[index] = picture
            rest.append((moment.state, moment.state_std, torch.tensor(moment.log_likelihood, dtype=torch.float64)))
        columns = (torch.stack(column).to(device) for column in zip(*rest, strict=True))
        return Track(self._per_view(means), self._per_view(stds), *columns)

    def forecast(self, frames: Frames | Sequence[Frames], steps: int = 25) -> Forecast:
        """The next `steps` frames at the model's rate, from the last 16 of `frames`; fewer do, less well."""
        clips, moments = inputs.new_clips(frames, len(self.views), self.fps, None)
        first = bisect(moments, moments[-1] - HISTORY / self.fps)
        ticks, results = [seconds * self.fps for seconds in moments[first:]], []
        for view, clip in zip(self.views, clips, strict=True):
            if clip is None:
                raise FluidModelError("forecast needs every view's frames. With views that drop out, use tracker().")
            forecast = forecast_view(view, inputs.frames_from(clip, first), ticks, steps)
            results.append([part.to(clip.device) for part in forecast])
        return Forecast(*(self._per_view(parts) for parts in zip(*results, strict=True)))

    def get_extra_state(self) -> dict[str, Any]:
        """The part of `state_dict` that is no tensor."""
        reducer = self._settings["reducer"]
        name = reducer if isinstance(reducer, str) else "pca" if isinstance(reducer, PCA) else "diffusion"
        settings = {"reducer": name, "detail": bool(self.detail), "steps": int(self.steps), "fps": float(self.fps)}
        return {**settings, "views": [view.description() for view in self.views]}

    @single_precision()
    def set_extra_state(self, state: dict[str, Any]) -> None:
        self._settings = {"reducer": state["reducer"]}
        self.detail, self.steps, self.fps = state["detail"], state["steps"], state["fps"]
        self._views = nn.ModuleList(map(View.described, state["views"])).to(self.state.device)

    def save(self, path: PathLike) -> None:
        write_checkpoint(path, self.KIND, dict(self.state_dict()))

    @classmethod
    def from_checkpoint(cls, content: dict[str, Any]) -> "SurfaceModel":
        model, shapes = cls(), content["state.shapes"]
        if (
            len(content["_extra_state"]["views"]) != len(shapes)
            or shapes.prod(1).sum() != content["state.components"].shape[1]
            or f"_views.{len(shapes) - 1}.scene.mean" not in content
        ):
            raise ValueError("the views do not fit the state")
        model.load_state_dict(content)
        if any(view.framing and tuple(view.framing.size) != view.shape[:0:-1] for view in model.views):
            raise ValueError("a framing does not fit its view")
        return model
