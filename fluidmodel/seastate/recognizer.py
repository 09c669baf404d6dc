"""`Recognizer`: which known condition explains a clip, if any does."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from fluidmodel.core.checkpoint import write_checkpoint
from fluidmodel.core.devices import Seed, cpu_generator, full_precision, single_precision
from fluidmodel.core.errors import FluidModelError, check_positive
from fluidmodel.core.files import PathLike
from fluidmodel.core.fitted import Fitted
from fluidmodel.core.frames import Array, Frames, as_mask
from fluidmodel.core.progress import progress
from fluidmodel.seastate.conditions import Conditions
from fluidmodel.seastate.excerpts import FOLDS, Excerpts, Gatherer, gathered
from fluidmodel.seastate.motion import LONG_WAVES, SHORT_WAVES, TEXTURE, Piece, describe, pieces

UNKNOWN = "unknown"
MAX_LABELS, LEAST_SECONDS, LEAST_FPS = 200, TEXTURE.span, 1
_ASPECTS = TEXTURE, SHORT_WAVES, LONG_WAVES  # each has a model. The first tells what is unknown.
_LEAST_COUNT = 2.9  # excerpts of each label, for the last of those
_CLIP_SPACING = 1e7  # seconds from one clip's start to the next, on a label's line of time


@dataclass(frozen=True)
class Recognition:
    label: str  # or "unknown"
    probabilities: dict[str, float]  # of each label, given that the clip shows one of them
    novelty: float  # the distance from the likeliest label. Over 1, the clip is unknown.


def _check_labels(clips: Any) -> None:
    if not isinstance(clips, Mapping) or not 0 < len(clips) <= MAX_LABELS:
        raise FluidModelError(f'Give the clips of 1 to {MAX_LABELS} labels, as {{"calm": clips, "swell": clips}}.')
    for label in clips:
        if not isinstance(label, str) or label.strip().casefold() in ("", UNKNOWN):
            raise FluidModelError(f'A label must be a text other than "{UNKNOWN}", not {label!r}. Rename it.')


def _judge(models: list[Conditions], spectra: list[Tensor], seconds: float) -> tuple[Tensor, Tensor]:
    """The probabilities, (n, labels), and novelties, (n,), of clips with these mean spectra for the first models."""
    familiar, *of_waves = (model.within(part.shape[1]) for model, part in zip(models, spectra, strict=False))
    # The models see the same frames, so their evidence is averaged and not added.
    logits = [model.log_likelihoods(part, seconds) for model, part in zip(of_waves, spectra[1:], strict=True)]
    probabilities = torch.stack(logits).mean(0).softmax(1)
    best, novelties = probabilities.argmax(1), torch.empty_like(probabilities[:, 0])
    for label in best.unique().tolist():
        novelties[best == label] = familiar.novelties(spectra[0][best == label], seconds, label)
    # Footage that is too slow for some bands folds them into the others, so it is allowed to stray farther.
    return probabilities, novelties * spectra[0].shape[1] / models[0].means.shape[1]


def _confusion(training: list[list[Excerpts]], models: list[Conditions]) -> Tensor:
    """Each held-out excerpt of the longest span is judged by models that saw none of its frames."""
    count = len(training[0])
    matrix = torch.zeros(count, count + 1, dtype=torch.long)
    for fold in range(FOLDS):
        held = [label.held_out(fold) for label in training[-1]]
        refitted = []
        for labels, model in zip(training, models, strict=True):
            rest = [label.apart_from(part) for label, part in zip(labels, held, strict=True)]
            refitted.append(Conditions.fit(rest, model.temperature))
        for number, part in enumerate(held):
            spectra = [labels[number].means_within(part) for labels in training]
            probabilities, novelties = _judge(refitted, spectra, part.span)
            matrix[number] += probabilities.argmax(1).masked_fill(novelties > 1, count).bincount(minlength=count + 1)
    return matrix


class Recognizer(Fitted):
    """Learns how the water moves in each labelled condition, and applies Bayes' rule with equal priors.

    region: (H, W), True on the water, for a view with people or traffic in it. It is resized to fit the frames.

    After `fit`: `labels`; and `confusion`, (labels, labels + 1), which counts held-out excerpts of `confusion_seconds`
    by their true label and by the answer, with "unknown" last.
    """

    KIND: ClassVar[str] = "recognizer"
    confusion: Tensor
    region: Tensor

    def __init__(self, region: Array | None = None) -> None:
        super().__init__("confusion", "region")
        if region is not None:
            self.region = as_mask(region, "region").cpu().clone()
            if self.region.ndim != 2 or not self.region.any():
                raise FluidModelError("region must be (H, W), and True, or white, on the water.")
        self.labels: list[str] = []
        self.confusion_seconds = 0.0
        self._models: list[Conditions] = []  # for the first of _ASPECTS

    def _pieces(self, clip: Frames, fps: float | None, name: str) -> Iterator[Piece]:
        rate: Any = getattr(clip, "fps", None) if fps is None else fps
        check_positive("fps", rate)
        name, empty = getattr(clip, "path", name), True
        if rate < LEAST_FPS:
            raise FluidModelError(f"{name} has {rate:.2g} frames a second. Waves need {LEAST_FPS} or more.")
        for piece in pieces(clip, float(rate), self.region if self.region.numel() else None, self.device_for):
            if piece.holds(LEAST_SECONDS):
                empty = False
                yield piece
        if empty:
            raise FluidModelError(f"{name} is too short to recognise. Give {LEAST_SECONDS} s or more.")

    def _gather(self, label: str, clips: Any, fps: float | None, generator: torch.Generator) -> list[Gatherer]:
        found = [Gatherer(aspect, generator) for aspect in _ASPECTS]
        several = isinstance(clips, list | tuple) or getattr(clips, "ndim", 0) == 5
        for number, clip in enumerate(progress(clips if several else [clips], "Learning a label")):
            start = number * _CLIP_SPACING
            name = getattr(clip, "path", f"Clip {number + 1} of {label!r}")
            for piece in self._pieces(clip, fps, name):
                if (piece.pictures == piece.pictures[0]).all():
                    raise FluidModelError(f"{name} is blank or frozen, so it shows no condition. Leave it out.")
                for gatherer in found:
                    gatherer.add(piece, start, number)
                start += piece.seconds
        if not found[0].parts:
            raise FluidModelError(f"The label {label!r} has no clips. Give it one, or leave it out.")
        return found

    @full_precision
    @single_precision()
    def fit(self, clips: Mapping[str, Frames | Sequence[Frames]], fps: float | None = None, *, seed: Seed = 0) -> Self:
        """Learn from each label's clip, or list of clips. A clip is a (T, C, H, W) tensor, a Video or a stream.

        fps: of all the clips. By default each one's own.
        """
        _check_labels(clips)
        generator = cpu_generator(seed)
        found = zip(*(self._gather(label, given, fps, generator) for label, given in clips.items()), strict=True)
        training = [gathered(labels) for labels in found if all(label.parts for label in labels)]
        if len(training) > 2 and min(label.count for label in training[2]) < _LEAST_COUNT:
            del training[2]
        models = [Conditions.fit(training[0]), *map(Conditions.calibrated, training[1:])]
        self.confusion, self.confusion_seconds = _confusion(training, models).to(self.device), models[-1].span
        self.labels, self._models = list(map(str, clips)), models
        return self

    @full_precision
    @single_precision()
    def predict(self, clip: Frames, fps: float | None = None) -> Recognition:
        """Of a clip of 3 s or more, at any size and rate."""
        self.check_fitted()
        found, seconds = [list[Tensor]() for _ in self._models], 0.0
        for piece in self._pieces(clip, fps, "The clip"):
            for parts, model, aspect in zip(found, self._models, _ASPECTS, strict=False):
                if piece.holds(aspect.span):
                    parts.append(describe(piece, aspect)[:, : model.means.shape[1]].mean(0))
            seconds += piece.seconds
        spectra = [torch.stack(parts).mean(0, keepdim=True) for parts in found if parts]
        (probabilities,), (novelty,) = _judge(self._models, spectra, seconds)
        label = self.labels[int(probabilities.argmax())] if novelty <= 1 else UNKNOWN
        return Recognition(label, dict(zip(self.labels, probabilities.tolist(), strict=True)), float(novelty))

    def get_extra_state(self) -> dict[str, Any]:
        """The models are small and in float64, and stay on the CPU."""
        models = [{field.name: getattr(model, field.name) for field in fields(model)} for model in self._models]
        return {"labels": self.labels, "confusion_seconds": self.confusion_seconds, "models": models}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.labels, self.confusion_seconds = list(state["labels"]), state["confusion_seconds"]
        self._models = [Conditions(**model) for model in state["models"]]

    def save(self, path: PathLike) -> None:
        self.check_fitted()
        write_checkpoint(path, self.KIND, dict(self.state_dict()))

    @classmethod
    def from_checkpoint(cls, content: dict[str, Any]) -> "Recognizer":
        recognizer = cls()
        recognizer.load_state_dict(content)
        return recognizer
