"""The flow database: short clips whose flow is known."""

from collections.abc import Iterator
from typing import NamedTuple

from torch import Tensor

from fluidmodel.core.devices import Seed, cpu_generator, draw_seed
from fluidmodel.core.errors import FluidModelError, check_count
from fluidmodel.synthetic.fluid import fluid_scene
from fluidmodel.synthetic.rigid import rigid_scene
from fluidmodel.synthetic.textures import Dice

KINDS = ("rigid", "landscape", "fluid")
MAX_PIXELS = 2**26
_LANDSCAPE_EVERY = 4


class FlowClip(NamedTuple):
    frames: Tensor  # (T, 1, H, W), uint8
    flow: Tensor  # (T − 1, 2, H, W), from each frame to the next


def synthetic_flows(
    kind: str = "rigid", count: int = 400, *, width: int = 360, height: int = 256, frames: int = 2, seed: Seed = 0
) -> Iterator[FlowClip]:
    """Clips with their true flow, each rendered when it is asked for.

    kind: "rigid" is depth scenes under a hand-held or car-like camera, with moving objects. Every fourth is a
        "landscape", a flight over ridges. "fluid" is turbulence, vortices, shear and waves, shown by particles or dye.
    """
    if kind not in KINDS:
        raise FluidModelError(f"kind must be one of {', '.join(KINDS)}, not {kind!r}.")
    for name, value, least in (
        ("count", count, 1),
        ("width", width, 16),
        ("height", height, 16),
        ("frames", frames, 2),
    ):
        check_count(name, value, least)
    if frames * height * width > MAX_PIXELS:
        raise FluidModelError(f"That clip is past the limit of {MAX_PIXELS} pixels. Lower frames, width or height.")
    first_seed = draw_seed(cpu_generator(seed))

    def clip(index: int) -> FlowClip:
        dice = Dice(cpu_generator(first_seed + index))
        if kind == "fluid":
            return FlowClip(*fluid_scene(frames, (height, width), dice))
        landscape = kind == "landscape" or index % _LANDSCAPE_EVERY == _LANDSCAPE_EVERY - 1
        return FlowClip(*rigid_scene(frames, (height, width), dice, landscape=landscape))

    return map(clip, range(count))
