"""A second device for machines without a GPU. Its tensors live on the CPU, but obey CUDA's rules about mixing devices.

`make stand-in` sends all that asks for "cuda" or "auto" here. That finds a tensor on the wrong device. It says
nothing of CUDA's own kernels, rounding or speed. It rests on experimental parts of torch, so CI leaves it out.
"""

from functools import partial

import torch
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from fluidmodel.core import devices

aten = torch.ops.aten
_setup_privateuseone_for_python_backend("standin")
torch.standin.get_amp_supported_dtype = lambda: [torch.float16, torch.bfloat16]
DEVICE = torch.device("standin", 0)
COPIES = aten.copy_, aten._to_copy, aten._foreach_copy_, aten.is_same_size
INDEXED = aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_  # whose indices may stay on the CPU
FACTORIES = "empty empty_strided arange linspace logspace eye rand randn randint randperm hann_window fft_fftfreq"
device_seeds = set()


class Held(torch.Tensor):
    is_cuda = True
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, inner):
        with torch.inference_mode(inner.is_inference()):
            held = torch.Tensor._make_wrapper_subclass(
                cls, inner.shape, inner.stride(), inner.storage_offset(), dtype=inner.dtype, device=DEVICE
            )
        torch._C._set_conj(held, inner.is_conj())
        torch._C._set_neg(held, inner.is_neg())
        held.inner = inner
        return held

    @classmethod
    def __torch_dispatch__(cls, function, types, given=(), named=None):
        composite = torch._C.DispatchKey.CompositeImplicitAutograd  # which inference mode leaves whole
        if torch._C._dispatch_has_kernel_for_dispatch_key(function.name(), composite):
            return function._op_dk(composite, *given, **(named or {}))
        return run(function, given, named or {})

    def tolist(self):
        return self.inner.tolist()

    def __reduce_ex__(self, protocol):
        return self.inner.__reduce_ex__(protocol)

    def __repr__(self):
        return f"Held({self.inner})"


def mapped(change, value):
    if isinstance(value, list | tuple):
        return type(value)(mapped(change, item) for item in value)
    return change(value) if isinstance(value, torch.Tensor) else value


def check(function, given, strays):
    """As in CUDA, elementwise work may read a number from the CPU."""
    operation = function.overloadpacket
    if operation in INDEXED and isinstance(given[0], Held):
        strays = [tensor for tensor in given[2:3] if not isinstance(tensor, Held)]
    numbers = torch.Tag.pointwise in function.tags or operation in INDEXED
    numbers = numbers or any(name in operation.__name__ for name in ("foreach", "fused", "fill"))
    written = given[0] if function._schema.is_mutable else None
    if operation not in COPIES and any(tensor.ndim or tensor is written or not numbers for tensor in strays):
        raise RuntimeError(f"{function} has tensors on two devices")


def run(function, given, named):
    strays = []

    def opened(tensor):
        return tensor.inner if isinstance(tensor, Held) else strays.append(tensor) or tensor

    plain, options = mapped(opened, given), {name: mapped(opened, value) for name, value in named.items()}
    if (generator := named.get("generator")) and generator.initial_seed() not in device_seeds:
        raise RuntimeError(f"{function} has a generator of another device")
    if device := named.get("device"):
        options["device"] = torch.device("cpu")
    elif strays:
        check(function, given, strays)
    result = function(*plain, **options)
    if device and device.type == "cpu":
        return result
    if torch.Tag.inplace_view in function.tags or "out" in named:
        return return_and_correct_aliasing(function, given, named, mapped(Held, result))
    return given[0] if function._schema.is_mutable and isinstance(result, torch.Tensor) else mapped(Held, result)


def make(function, *given, **named):
    return run(function, given, named)


def resolve_device(name, usual=devices.resolve_device):
    return DEVICE if str(name) in ("auto", "cuda", str(DEVICE)) else usual(name)


def device_generator(seed, device):
    generator = devices.cpu_generator(seed)
    if device.type == "cpu":
        return generator
    device_seeds.add(seed := devices.draw_seed(generator))
    return torch.Generator().manual_seed(seed)


devices.resolve_device, devices.device_generator = resolve_device, device_generator
torch._C._set_only_lift_cpu_tensors(True)
autocast = torch.library.Library("_", "IMPL")
autocast.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
library = torch.library.Library("aten", "IMPL")
for packet in (getattr(aten, name) for name in FACTORIES.split()):
    for function in (getattr(packet, overload) for overload in packet.overloads()):
        if "Device" in str(function._schema):
            library.impl(function, partial(make, function), "PrivateUse1")

from fluidmodel.kernels import experts  # noqa: E402

experts._TRITON_SHAPES = ()
