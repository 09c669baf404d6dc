"""Following new footage frame by frame, in bounded memory."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fluidmodel.core.errors import FluidModelError, check_count
from fluidmodel.core.frames import Array, as_tensor, check_finite, check_range
from fluidmodel.surface.network import LAGS
from fluidmodel.surface.state import State
from fluidmodel.surface.state_filter import Observation, StateFilter
from fluidmodel.surface.view import View
from fluidmodel.surface.view_filter import ViewFilter

_FORECAST_BYTES = 2**33


@dataclass(frozen=True)
class Moment:
    """What is known after one frame."""

    means: list[Tensor]  # each view's cleaned picture, (C, H, W)
    stds: list[Tensor]
    state: Tensor  # (q,)
    state_std: Tensor
    log_likelihood: float
    seen_values: int  # how many pixel values it is the sum over


def observe(view: View, frame: Array | None, mask: Array | None) -> Observation:
    """A checked frame as its anomaly and hidden pixels, or None if nothing of it is seen."""
    if frame is None:
        return None
    frame, hidden = as_tensor(frame), None
    if frame.shape != view.shape:
        raise FluidModelError(
            f"The model takes frames of (C, H, W) = {view.shape}, and these are {tuple(frame.shape)}. Read the footage "
            f"with the crop that it was trained with, width={view.shape[2]} and gray={view.shape[0] == 1}."
        )
    anomaly = view.scene.anomalies(frame)
    if mask is not None:
        hidden = as_tensor(mask, "mask").to(anomaly.device) != 0
        if hidden.shape != view.shape[1:]:
            raise FluidModelError(f"A frame's mask must be (H, W) = {view.shape[1:]}, not {tuple(hidden.shape)}.")
        if hidden.all():
            return None
        anomaly, hidden = anomaly.masked_fill(hidden, 0), hidden if hidden.any() else None
    if frame.dtype != torch.uint8:
        check_finite(anomaly, "The pixels outside the mask")
        check_range(anomaly + view.scene.mean, frame.dtype)
    return anomaly, hidden


class Tracker:
    """Made by `SurfaceModel.tracker`."""

    def __init__(self, views: Sequence[View], state: State, fps: float) -> None:
        self.views, self.state, self.fps = views, state, fps
        self.filters = [ViewFilter(view.forecaster, view.scene) for view in views]
        self.state_filter = StateFilter(state)
        self.origin: float | None = None
        self.time = -math.inf  # of the last frame, in frames of the model from the first

    def frames_until(self, seconds: float) -> float:
        return 0.0 if self.origin is None else (seconds - self.origin) * self.fps

    @torch.no_grad()
    def pictures_at(self, time: float) -> list[Tensor]:
        """Each view's forecast for a time after the last frame, in frames from the first."""
        return [view.picture(pixels.predict(time)[0]) for view, pixels in zip(self.views, self.filters, strict=True)]

    @torch.no_grad()
    def step(
        self, seconds: float, frames: Sequence[Array | None], masks: Sequence[Array | None] | None = None
    ) -> Moment:
        """Take in each view's (C, H, W) frame at this time, or None for a view that dropped out."""
        masks = [None] * len(self.views) if masks is None else masks
        if not len(frames) == len(masks) == len(self.views):
            raise FluidModelError(f"Give a list with a frame for each of the model's {len(self.views)} views.")
        observations = [observe(*given) for given in zip(self.views, frames, masks, strict=True)]
        time = self.frames_until(seconds)
        if not (math.isfinite(seconds) and time > self.time):
            raise FluidModelError(f"times must be finite seconds that increase, but {seconds} does not follow on.")
        self.origin, self.time = seconds if self.origin is None else self.origin, time

        state, state_std = self.state_filter.step(time, observations)
        means, stds, log_likelihood, seen_values = [], [], 0.0, 0
        for index, (view, pixels, observation) in enumerate(zip(self.views, self.filters, observations, strict=True)):
            if observation is not None:
                estimate = pixels.step(time, *observation)
                anomaly, std = estimate.anomaly, estimate.std
                log_likelihood += estimate.log_likelihood
                seen_values += estimate.seen_values
            else:
                anomaly, std = pixels.predict(time)
                if any(other is not None for other in observations):
                    # As the view's own forecast fades, the state that the other views show takes over.
                    lost = float((std.square().sum() / view.scene.deviation.square().sum()).clamp_max(1))
                    shown = self.state.enlarge(self.state.decode(index, state[None]), view.shape[1:])[0]
                    anomaly = anomaly.lerp(shown, lost**2)
            means.append(view.picture(anomaly))
            stds.append(std)
        return Moment(means, stds, state, state_std, log_likelihood, seen_values)

    @torch.no_grad()
    def forecast(self, steps: int) -> list[tuple[Tensor, Tensor]]:
        """Each view's mean and std, (steps, C, H, W), for the frames that follow at the model's rate."""
        return [_extrapolate(*parts, self.time, steps) for parts in zip(self.views, self.filters, strict=True)]


def _extrapolate(view: View, pixels: ViewFilter, time: float, steps: int) -> tuple[Tensor, Tensor]:
    check_count("steps", steps)
    most = _FORECAST_BYTES // (2 * view.scene.mean.nbytes)
    if steps > most:
        raise FluidModelError(f"steps={steps} is past the limit of {most} for pictures of this size. Lower it.")
    mean, std = view.scene.mean.new_empty(2, steps, *view.shape)
    for step in range(steps):
        anomaly, std[step] = pixels.predict(time + step + 1)
        mean[step] = view.picture(anomaly)
    return mean, std


@torch.no_grad()
def forecast_view(view: View, frames: Iterable[Tensor], times: Sequence[float], steps: int) -> tuple[Tensor, Tensor]:
    """`Tracker.forecast` after whole frames, for which one pass of the network is enough. Times are in frames."""
    pixels = ViewFilter(view.forecaster, view.scene)
    for frame, time in zip(frames, times, strict=True):
        if time > times[-1] - LAGS[-1] - 0.95 and (observation := observe(view, frame, None)):
            if pixels.history and time - pixels.history[-1].time >= 1.5:
                pixels.look()  # a gap is filled by the forecast from before it
            pixels.remember(time, *observation)
    pixels.look()
    return _extrapolate(view, pixels, times[-1], steps)
