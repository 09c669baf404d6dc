"""Several processes that share one fit (docs/scaling.md). Outside `workers()`, this process is the only one."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import torch
import torch.distributed as distributed
from torch import Tensor

from fluidmodel.core.devices import resolve_device
from fluidmodel.core.errors import FluidModelError

_place = ContextVar("worker", default=(0, 1))  # this one's rank, and how many there are
_meetings = itertools.count()


class WorkerLost(FluidModelError):
    def __init__(self) -> None:
        super().__init__("Another worker has stopped, so this one cannot go on.")


@contextmanager
def workers(device: str | torch.device = "auto") -> Iterator[torch.device]:
    """Within, the processes that `torchrun` started share each fit, so all must make the same calls on the same data.

    Yields this process's device. A process group that exists already is used, and left open.
    """
    target = resolve_device(device)
    joining = not distributed.is_initialized() and int(os.environ.get("WORLD_SIZE", 1)) > 1
    if target.type == "cuda" and target.index is None and "LOCAL_RANK" in os.environ:
        target = resolve_device(f"cuda:{os.environ['LOCAL_RANK']}")
    if joining:
        if target.type == "cuda":
            torch.cuda.set_device(target)
        store, rank, size = next(distributed.rendezvous("env://"))
        # A restart, or the next job of a sweep, would otherwise find the addresses of the workers before it.
        store = distributed.PrefixStore(f"{os.environ.get('TORCHELASTIC_RESTART_COUNT')}/{next(_meetings)}", store)
        backend = "cpu:gloo,cuda:nccl" if target.type == "cuda" else "gloo"
        distributed.init_process_group(backend, store=store, rank=rank, world_size=size)
    token = _place.set(
        (distributed.get_rank(), distributed.get_world_size()) if distributed.is_initialized() else (0, 1)
    )
    try:
        yield target
    finally:
        _place.reset(token)
        if joining:
            distributed.destroy_process_group()


def workers_here() -> int:
    """How many share this machine."""
    return min(_place.get()[1], int(os.environ.get("LOCAL_WORLD_SIZE", 1)))


def summed(values: Tensor) -> Tensor:
    """The sum over the workers. It may overwrite `values`."""
    if _place.get()[1] > 1:
        values = values.contiguous()
        try:
            distributed.all_reduce(values)
        except RuntimeError as error:
            raise WorkerLost from error
    return values


def joined(values: Tensor) -> Tensor:
    """The whole of a contiguous tensor of any type, of which each worker has filled a part and left the rest zero."""
    return summed(values.view(torch.uint8)).view(values.dtype)


def agreed(value: float) -> float:
    """The first worker's, for a decision that rounding must not split."""
    return float(summed(torch.tensor([0 if _place.get()[0] else value], dtype=torch.float64)))


def sum_gradients(parameters: Iterable[Tensor]) -> None:
    if _place.get()[1] > 1:
        gradients = [value.grad for value in parameters if value.grad is not None]
        total = summed(torch.cat([gradient.flatten() for gradient in gradients]))
        for gradient, part in zip(gradients, total.split([gradient.numel() for gradient in gradients]), strict=True):
            gradient.copy_(part.view_as(gradient))


@dataclass(frozen=True)
class Share:
    """This worker's run of `total` items."""

    start: int
    stop: int
    total: int

    @classmethod
    def of(cls, total: int) -> "Share":
        rank, count = _place.get()
        return cls(total * rank // count, total * (rank + 1) // count, total)

    @classmethod
    def of_batch(cls, total: int) -> "Share":
        if total < (count := _place.get()[1]):
            raise FluidModelError(f"A batch of {total} cannot be shared by {count} workers. Start {total} or fewer.")
        return cls.of(total)

    @property
    def items(self) -> slice:
        return slice(self.start, self.stop)

    def mean(self, values: Tensor) -> float:
        """Over everyone's items, of which `values` holds this worker's."""
        return float(summed(values.detach().sum())) / self.total

    def whole(self, values: Tensor) -> Tensor:
        if _place.get()[1] == 1:
            return values
        whole = values.new_zeros(self.total, *values.shape[1:])
        whole[self.items] = values
        return joined(whole)


def drawn(like: Tensor, fill: Callable[[Tensor], Tensor], share: Share | None) -> Tensor:
    """Random numbers for a share's items: those that they would get in the whole batch."""
    return fill(like.new_empty(share.total, *like.shape[1:]))[share.items] if share else fill(torch.empty_like(like))
