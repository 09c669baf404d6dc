"""Flow fields to train on, alone or with a pair of pictures that move by them."""

from collections.abc import Iterator

import torch
from torch import Tensor

from fluidmodel.core.devices import cpu_generator
from fluidmodel.core.errors import FluidModelError
from fluidmodel.core.frames import known_flow, to_float
from fluidmodel.synthetic.flows import FlowClip
from fluidmodel.synthetic.fluid import particle_frames
from fluidmodel.synthetic.textures import Dice
from fluidmodel.training.crops import Data, blocks_of, sources_of


def _checked(fields: Tensor) -> Tensor:
    if fields.shape[1] != 2:
        raise FluidModelError(f"The prior has channels=2, for flow, but a training picture has {fields.shape[1]}.")
    return known_flow(fields)


def flow_examples(data: Data, *, pictures: bool, seed: int) -> Iterator[Tensor]:
    """Runs (T, 2, H, W); or with `pictures` (1, 4, H, W), where a field that came without any gets particles."""
    dice = Dice(cpu_generator(seed))
    for source in [data] if isinstance(data, FlowClip) else sources_of(data):
        clip = source if isinstance(source, FlowClip) else None
        for fields in map(_checked, blocks_of(clip.flow if clip else source)):
            if fields.isnan().all():
                raise FluidModelError("A training field marks every pixel as unknown. Leave it out.")
            if not pictures:
                yield fields
                continue
            for index, field in enumerate(fields):
                pair = clip.frames[index : index + 2].cpu() if clip else particle_frames(field.nan_to_num(0), 2, dice)
                yield torch.cat([field, to_float(pair[:, 0])])[None]
