"""All that the monitor learns from one window of footage."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from fluidmodel.commands.new_footage import framed_for, ticks
from fluidmodel.commands.schemas import MonitorConfig
from fluidmodel.commands.site import camera_of, region_of
from fluidmodel.core.checkpoint import open_checkpoint
from fluidmodel.core.errors import FluidModelError
from fluidmodel.core.pyramids import pooled
from fluidmodel.core.streams import Replay
from fluidmodel.media.reading import VideoReader
from fluidmodel.report.log import MEASURED
from fluidmodel.seastate.alarms import watched_period
from fluidmodel.seastate.faults import Reference
from fluidmodel.seastate.measure import check_site, sea_state
from fluidmodel.seastate.motion import stride_for
from fluidmodel.seastate.recognizer import LEAST_FPS, LEAST_SECONDS, Recognizer
from fluidmodel.surface.model import SurfaceModel

_SMALL_PIXELS, _STILLS = 2**16, 8
_BURST_EVERY, _BURST, _RUN_UP = 60, 16, 8  # seconds; frames that the surface model tracks; and of those, not scored


@dataclass(frozen=True)
class Finding:
    values: dict[str, Any]  # by the log's columns
    watched: dict[str, Any]  # what only the alarms need
    snapshot: Tensor  # (1, H, W) uint8


class _Tap:
    """Keeps small pictures and a few stills as the frames pass, so that a window is decoded once."""

    def __init__(self, reader: VideoReader) -> None:
        self.reader, self.stride = reader.brightness(), stride_for(reader.fps)
        self.small: list[Tensor] = []
        self.stills: dict[float, Tensor] = {}

    def blocks(self) -> Iterator[Tensor]:
        factor = max(1, int(math.sqrt(math.prod(self.reader.framing.size) / _SMALL_PIXELS) + 0.5))
        count, every = 0, max(1, round(self.reader.seconds * self.reader.fps / _STILLS))
        for block in self.reader:
            self.small.append(pooled(block[-count % self.stride :: self.stride, 0], factor).round_().byte())
            for index in range((every // 2 - count) % every, len(block), every):
                self.stills[(count + index) / self.reader.fps] = block[index].clone()
            count += len(block)
            yield block


class Examiner:
    def __init__(self, config: MonitorConfig, device: torch.device) -> None:
        self.config, self.device = config, device
        self.recognizer = open_checkpoint(config.recognizer, Recognizer).to(device) if config.recognizer else None
        self.model = open_checkpoint(config.model, SurfaceModel).to(device) if config.model else None
        if self.model and len(self.model.views) > 1:
            raise FluidModelError(f"{config.model} has several views. Give a model of this camera alone.")
        self._site: dict[str, Any] = {}
        self._size: tuple[int, int] | None = None

    def prepare(self, reader: VideoReader, size: tuple[int, int]) -> VideoReader:
        """A region or a calibration holds for the site's picture size, so the reader is given that size."""
        config = self.config
        if not (config.region or config.metres_per_pixel or config.control_points or config.camera.height):
            size = reader.framing.size
        if self._size != size:
            self._site = {"camera": camera_of(config, size)[0], "region": region_of(config.region, size)}
            self._site |= {key: getattr(config, key) for key in ("metres_per_pixel", "light", "height_scale")}
            check_site(size[::-1], **self._site)
            if self.model and self._size is None and reader.framing.size == size:
                framed_for(self.model.views[0], reader)
            self._size = size
        reader.framing = replace(reader.framing, size=size)
        return reader

    def examine(self, reader: VideoReader, reference: Reference) -> Finding:
        """A window with a camera fault is given no other value, or it could pass for calm water."""
        tap = _Tap(reader)
        state = sea_state(Replay(tap.blocks), reader.fps, device=self.device, **self._site)
        small, fps = torch.cat(tap.small), reader.fps / tap.stride
        calibrated = any(self._site[key] is not None for key in ("camera", "region", "metres_per_pixel"))
        stub = len(small) / fps < 0.9 * LEAST_SECONDS  # too short to tell a frozen picture from a calm
        fault, when = (None, 0) if stub else reference.check(small, fps, calibrated=calibrated)
        values: dict[str, Any] = dict.fromkeys((*MEASURED, "label", "surprise"))
        values |= {"fault": fault, "flags": "too_short" if stub else None}
        if fault is None and not stub:
            values |= {name: getattr(state, name) for name in MEASURED} | {"flags": " ".join(state.flags)}
            values |= {f"{name}_uncertainty": state.uncertainty.get(name) for name in MEASURED}
            if self.recognizer and fps >= LEAST_FPS:
                seen = self.recognizer.predict(small[:, None], fps)
                values |= {
                    "label": seen.label,
                    "probability": max(seen.probabilities.values()),
                    "novelty": seen.novelty,
                }
            values["surprise"] = self._surprise(self.model, reader) if self.model else None
        snapshot = tap.stills[min(tap.stills, key=lambda time: abs(time - when))]
        return Finding(values, watched_period(state) | {"stub": stub}, snapshot)

    @staticmethod
    def _surprise(model: SurfaceModel, reader: VideoReader) -> float | None:
        """Minus the log-likelihood of a value, over short bursts. Tracking every frame would barely keep up."""
        count, length = math.ceil(reader.seconds / _BURST_EVERY - 0.01), min(reader.seconds, _BURST / model.fps)
        total, values = 0.0, 0
        for number in range(count):
            start = reader.start + (reader.seconds - length) * (number + 0.5) / count
            burst, tracker = framed_for(model.views[0], reader.part(start, length)), model.tracker()
            burst.fps = model.fps
            for tick, (time, frame) in enumerate(ticks(burst)):
                if frame is not None:
                    moment = tracker.step(time, [frame])
                    if tick >= _RUN_UP:
                        total, values = total - moment.log_likelihood, values + moment.seen_values
        return total / values if values else None
