"""Where work runs, and where its random numbers come from."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from fluidmodel.core.errors import FluidModelError, check_count

Seed = int | torch.Generator


def resolve_device(name: str | torch.device) -> torch.device:
    """`auto` is the GPU if there is one."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, index = str(name).partition(":")
    if kind not in ("cpu", "cuda") or (index and not index.isdecimal()):
        raise FluidModelError(f"device={name} is not supported. Use auto, cpu, cuda or cuda:N.")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise FluidModelError(
            f"device={name}, but torch finds {torch.cuda.device_count()} CUDA GPUs here. Use device=cpu."
        )
    return torch.device(kind, int(index)) if index else torch.device(kind)


def cpu_generator(seed: Seed) -> torch.Generator:
    """Draws are made on the CPU, so that a seed means the same on every device."""
    if not isinstance(seed, torch.Generator):
        check_count("seed", seed, least=0)
        return torch.Generator().manual_seed(int(seed) % 2**64)
    return seed if seed.device.type == "cpu" else cpu_generator(draw_seed(seed))


def device_generator(seed: Seed, device: torch.device) -> torch.Generator:
    """For chains, whose draws are too many to copy to a GPU. There a seed gives other numbers than on the CPU."""
    generator = cpu_generator(seed)
    return generator if device.type == "cpu" else torch.Generator(device).manual_seed(draw_seed(generator))


def draw_seed(generator: torch.Generator) -> int:
    return int(torch.randint(2**62, (), generator=generator, device=generator.device))


def full_precision[Function: Callable[..., Any]](function: Function) -> Function:
    """A decorator that turns off autograd, and any autocast of the caller's."""
    for context in (torch.no_grad(), torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False)):
        function = context(function)
    return function


@contextmanager
def exact_convolutions() -> Iterator[None]:
    """cuDNN's default, TF32, keeps 3 digits: too few for a Metropolis test, or for the differences of a flow."""
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


@contextmanager
def single_precision() -> Iterator[None]:
    """New tensors are float32 within, whatever the caller's default."""
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


def cpu_has(feature: str) -> bool:
    return bool(torch.backends.mkldnn.is_available() and torch.cpu.get_capabilities().get(feature, False))
