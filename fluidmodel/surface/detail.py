"""Detail: turns the blur that a state stands for into a sharp picture, out of patches of the training footage."""

from collections.abc import Callable, Iterable, Iterator
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, pad

from fluidmodel.core.fitted import Fitted
from fluidmodel.core.frames import LUMA, in_blocks, luma, to_bytes, to_float
from fluidmodel.core.progress import progress
from fluidmodel.core.streams import FrameStream
from fluidmodel.core.workers import Share
from fluidmodel.surface.patches import BEAT, Search, blend, to_blocks, to_frames
from fluidmodel.surface.realism import check_simulation, patch_distance
from fluidmodel.surface.scene import Scene

COARSEST = 4  # the first of the three levels is this many times smaller than the picture
_BLOCK = 6  # pixels, at every level
_CHROMA = 3  # colour is kept this many times smaller than brightness
_CHUNK = 12 * BEAT  # frames that are matched together
# Rarity and continuity (see Search), and how often the first level matches its own blend again; the second does so a
# third as often. The first suits most footage. More rounds join up the crests, but in a small picture end in replay.
_SETTINGS: list[tuple[float, float, float]] = [(0.8, 1.25, 3), (0.8, 1.5, 1), (0.8, 1.2, 0), (1, 1, 0)]
_SETTINGS += [(0.6, 1.5, 3), (0.6, 2, 3), (0.8, 1.5, 3), (0.8, 2, 3), (0.95, 1.5, 3)]
# Fine texture fades over this share of a block, since averaging unrelated patches smooths fine motion away. The shade
# under it fades over a whole block, or the patches would show as steps (Burt and Adelson 1983).
_TEXTURE_FADE = 1 / 3
_SHADE_GAIN = 1.04  # gives back the contrast that its fade takes, as measured against the training frames
_LONGEST_RUN = 1.3  # seconds for which a first-level patch may follow one stretch of the training footage
_LEAST_FRAMES, _MOST_FRAMES = 150, 3000

Decoder = Callable[[Tensor], Tensor]  # from (T, q) states to full-size anomalies of brightness


def _padded(frames: Tensor) -> Tensor:
    """So that every level is a whole number of blocks."""
    return pad(frames, (0, -frames.shape[-1] % (_BLOCK * COARSEST), 0, -frames.shape[-2] % (_BLOCK * COARSEST)))


def _strength(frames: Tensor) -> Tensor:
    return torch.cat([block.float().flatten(1).norm(dim=1) for block in in_blocks(frames)]) + 1e-12


def _doubled(frames: Tensor) -> Tensor:
    return interpolate(frames, scale_factor=2, mode="bilinear")


def _usual(strength: Tensor) -> list[float]:
    return strength.quantile(strength.new_tensor([0.3, 0.8])).tolist()


def _gain(frames: Tensor, usual: list[float]) -> Tensor:
    """What brings each frame into the usual range. A Gaussian path has calm and rough spells that real water lacks."""
    strength = _strength(frames)[:, None, None, None]
    return strength.clamp(*usual) / strength


def _overlapping_chunks(blocks: Iterable[Tensor]) -> Iterator[Tensor]:
    """A chunk of states at a time, with the two beats after it that its last patches reach into."""
    held = None
    for block in blocks:
        held = block if held is None else torch.cat([held, block])
        while len(held) >= _CHUNK + 2 * BEAT:
            yield held[: _CHUNK + 2 * BEAT]
            held = held[_CHUNK:]


class Detail(Fitted):
    """The dictionary: the last training frames that fit in a budget of bytes, and their states."""

    brightness: Tensor  # (N, 1, H, W) uint8
    colour: Tensor  # anomalies of red and blue less that of brightness, (N, 2, h, w) int8; empty for grey
    states: Tensor  # (N, q)
    settings: Tensor  # one of _SETTINGS

    def __init__(self) -> None:
        super().__init__("brightness", "colour", "states", "settings")

    def fit(self, stream: FrameStream, scene: Scene, states: Tensor, budget: int) -> Self:
        def colour(frames: Tensor) -> Tensor:
            anomalies = avg_pool2d(_padded(scene.anomalies(frames)), _CHROMA)
            return (255 * (anomalies[:, ::2] - luma(anomalies))).round_().clamp_(-128, 127).to(torch.int8)

        _, channels, height, width = stream.shape
        frame_bytes = height * width + (colour(scene.mean[None]).numel() if channels == 3 else 0)
        recent = stream.last(_LEAST_FRAMES, _MOST_FRAMES, budget / frame_bytes)
        self.brightness = recent.read(convert=lambda frames: to_bytes(luma(to_float(frames.to(self.device)))))
        self.colour = recent.read(convert=colour) if channels == 3 else self.colour.new_empty(0)
        self.states, self.settings = states[-len(recent) :].clone(), states.new_tensor(_SETTINGS[0])
        return self

    def calibrate(self, scene: Scene, decode: Decoder, path: Tensor, fps: float) -> None:
        """Choose the search's settings with which a sampled path looks most like the training frames."""
        renderer, mean = Renderer(self, scene, decode, fps), luma(scene.mean)
        training = to_float(self.brightness).sub_(mean)[:, 0]
        variance = training.var(0)

        def fault(settings: tuple[float, float, float]) -> float:
            chunks = [renderer.brightness(matches) for matches in renderer.match([path], *settings)]
            frames = torch.cat(chunks).add_(mean).clamp_(0, 1).sub_(mean)[:, 0]
            strains = check_simulation(frames, training, fps).strains()
            # Other paths will vary about this one, so it must pass the checks with room to spare.
            penalty = 5 * max(0, strains["blur"] - 0.5, strains["flicker"] - 0.5)
            penalty += 2 * max(0, min(strains["replay"], 5) - 0.7)
            penalty += 2 * (max(strains.values()) > 0.9)
            penalty += 0.3 * (settings != _SETTINGS[0])  # a smaller gain may be this path's luck
            return patch_distance(frames, training, variance, count=15_000) * (1 + penalty)

        share = Share.of(len(_SETTINGS))
        faults = torch.tensor([fault(each) for each in progress(_SETTINGS[share.items], "Calibrating the detail")])
        self.settings = self.settings.new_tensor(_SETTINGS[int(share.whole(faults).argmin())])


class Renderer:
    """The dictionary laid out for searching.

    Each level looks for patches whose blurred form matches the level before, and takes their sharp form. For the first
    level the blurred form is what the training frames' own states stand for. Only brightness is searched.
    """

    def __init__(self, detail: Detail, scene: Scene, decode: Decoder, fps: float) -> None:
        self.detail, self.scene, self.decode = detail, scene, decode
        self.longest = min(max(2, int(_LONGEST_RUN * fps / BEAT)), _CHUNK // BEAT)
        mean = luma(scene.mean)
        parts: list[list[Tensor]] = [[], [], [], []]
        blocks, strengths = in_blocks(detail.brightness), mean.new_empty(len(detail.brightness))
        for frames, strength in zip(blocks, strengths.split(len(blocks[0])), strict=True):
            full = _padded(to_float(frames) - mean)
            half = avg_pool2d(full, 2)
            shade = _doubled(quarter := avg_pool2d(half, 2))
            strength[:] = _strength(full)
            for part, level in zip(parts, (quarter, half, (full - _doubled(shade)).half(), shade.half()), strict=True):
                part.append(level)
        levels = [torch.cat(parts.pop(0)) for _ in range(2)]
        self.values = [to_blocks(level, _BLOCK) for level in levels]
        self.texture, self.shade = (to_blocks(torch.cat(parts.pop(0)), side) for side in (_BLOCK, _BLOCK // 2))
        guides = torch.cat([self._guide(states) for states in detail.states.split(16)])
        self.usual_guide, self.usual_picture = _usual(_strength(guides)), _usual(strengths)
        self.keys = [to_blocks(guides, _BLOCK), *(to_blocks(level, _BLOCK // 2) for level in levels)]
        self.colour = to_blocks(detail.colour, _BLOCK // _CHROMA) if len(detail.colour) else None

    def _guide(self, states: Tensor) -> Tensor:
        return avg_pool2d(_padded(self.decode(states)), COARSEST)

    def match(
        self, path: Iterable[Tensor], rarity: float, continuity: float, rounds: float
    ) -> Iterator[tuple[Tensor, Tensor | None]]:
        """For each chunk of a path of states, the finest level's matches and those of the chunk before."""
        blurred, sharp = (
            [Search(keys, rarity, continuity, None if level else self.longest) for level, keys in enumerate(levels)]
            for levels in (self.keys, self.values)
        )
        earlier: list[Tensor | None] = [None] * 3
        for states in _overlapping_chunks(path):
            guide = self._guide(states)
            queries = to_blocks(guide * _gain(guide, self.usual_guide), _BLOCK)
            for level, again in enumerate((int(rounds), int(rounds) // 3)):
                for search in [blurred[level], *[sharp[level]] * again]:
                    matches = search(queries, earlier[level])
                    queries = blend(self.values[level], _BLOCK, matches, earlier[level], fade=0.5, ahead=True)
                queries, earlier[level] = to_blocks(to_frames(queries, _BLOCK), _BLOCK // 2), matches
            matches = blurred[2](queries, earlier[2])
            yield matches, earlier[2]
            earlier[2] = matches

    def _paint(self, values: Tensor, side: int, matches: tuple[Tensor, Tensor | None], fade: float = 1) -> Tensor:
        return to_frames(blend(values, side, *matches, fade=fade, ahead=False), side)

    def brightness(self, matches: tuple[Tensor, Tensor | None]) -> Tensor:
        height, width = self.scene.mean.shape[1:]
        frames = self._paint(self.texture, _BLOCK, matches, _TEXTURE_FADE)
        shade = _doubled(self._paint(self.shade, _BLOCK // 2, matches))
        gain = _gain(frames.add_(shade), self.usual_picture).clamp(0.95, 1.08)
        return frames.add_(shade, alpha=_SHADE_GAIN - 1).mul_(gain)[..., :height, :width]

    def render(self, path: Iterable[Tensor]) -> Iterator[Tensor]:
        """Chunks of (T, C, H, W) anomalies for a path of states."""
        height, width = self.scene.mean.shape[1:]
        for matches in self.match(path, *self.detail.settings.tolist()):
            brightness = self.brightness(matches)
            if self.colour is None:
                yield brightness
                continue
            red, blue = (self._paint(self.colour, _BLOCK // _CHROMA, matches) / 255).unbind(1)
            colour = torch.stack([red, torch.zeros_like(red), blue], 1)
            colour[:, 1:2] -= luma(colour) / LUMA[1]  # the green with which the three add no brightness
            yield interpolate(colour, scale_factor=_CHROMA, mode="bilinear")[..., :height, :width] + brightness
