"""Frames as the rows of a matrix that is never turned to float as a whole."""

from collections.abc import Iterator

import torch
from torch import Tensor

from fluidmodel.core.streams import CACHE_BYTES, FrameStream
from fluidmodel.core.workers import Share, summed
from fluidmodel.kernels.products import (
    MAX_TERMS,
    add_upper_gram,
    byte_gram,
    byte_weighted_sums,
    float_product,
    has_byte_units,
    mirrored,
)

MAX_GRAM_ROWS = 8192  # the Gram matrix then takes 512 MB


class Matrix:
    """The (m, n) matrix A of a stream's values as stored, less its mean row if `centred`.

    Factors with m entries are small: they come and go as float64 on the CPU. Those with n stay on `device`.
    Workers each take a part of every product, and all get the whole.
    """

    def __init__(self, stream: FrameStream, device: torch.device, *, centred: bool) -> None:
        self.stream, self.device, self.centred = stream, device, centred
        self.m, self.n = len(stream), stream.shape[1:].numel()
        self.dtype = torch.float64 if stream.dtype == torch.float64 else torch.float32
        self.is_bytes = stream.dtype == torch.uint8

    @property
    def gram_passes(self) -> int:
        """How often `gram` reads a stream."""
        return 0 if self.stream.in_memory else -(-self.stream.nbytes // CACHE_BYTES)

    def _width(self, rows: int) -> int:
        """Columns to convert at a time: a slab that stays in the CPU's cache, or one that keeps a GPU busy."""
        return min(MAX_TERMS, max(1024, (2**20 if self.device.type == "cpu" else 2**25) // rows))

    def _row_blocks(self) -> Iterator[tuple[slice, Tensor]]:
        return ((rows, batch.flatten(1)) for rows, batch in self.stream.own_rows())

    def _column_slabs(self, width: int) -> Iterator[Tensor]:
        """All the rows of this worker's columns, a few at a time. A long stream is read once for each panel."""
        share = Share.of(self.n)
        if self.stream.in_memory:
            for parts in zip(*(block.flatten(1)[:, share.items].split(width, 1) for block in self.stream), strict=True):
                yield (torch.cat(parts) if len(parts) > 1 else parts[0]).to(self.device)
            return
        panel = torch.empty(self.m, -(-self.n // self.gram_passes), dtype=self.stream.dtype, device=self.device)
        for start in range(share.start, share.stop, panel.shape[1]):
            panel, row = panel[:, : share.stop - start], 0
            for block in self.stream:
                panel[row : row + len(block)] = block.flatten(1)[:, start : start + panel.shape[1]]
                row += len(block)
            yield from panel.split(width, 1)

    def gram(self, dtype: torch.dtype | None = None) -> Tensor:
        """A·Aᵀ, (m, m). Exact for bytes; otherwise multiplied in `dtype` and added in float64."""
        if self.is_bytes:
            total = byte_gram(self._column_slabs(min(MAX_TERMS, 2**25 // self.m)), self.m, self.device)
        else:
            total = torch.zeros(self.m, self.m, dtype=torch.float64, device=self.device)
            for slab in self._column_slabs(min(MAX_TERMS, 2 * self._width(self.m))):
                # Rows are taken less the first, and it is put back in float64, so that a large mean costs no precision.
                slab = slab.to(dtype or self.dtype, copy=True)
                slab[1:] -= slab[0]
                add_upper_gram(total, slab, float_product)
            total = mirrored(total)
            total[1:] += total[0]
            total[:, 1:] += total[:, :1]
        total = summed(total)
        if self.centred:
            total -= total[0].clone()  # exact for bytes, and leaves small numbers to average
            total -= total[:, :1].clone()
            total -= total.mean(0)
            total -= total.mean(1, keepdim=True)
        return total.cpu()

    def weighted_sums(self, weights: Tensor) -> Tensor:
        """W·A for (k, m) weights, as (k, n)."""
        return self._sums(weights - weights.mean(1, keepdim=True) if self.centred else weights)

    def mean_and_sums(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """The mean row as stored, and W·A for a centred A, in one pass."""
        uniform = weights.new_full((1, self.m), 1 / self.m)
        sums = self._sums(torch.cat([uniform, weights - weights.mean(1, keepdim=True)]))
        return sums[0].clone(), sums[1:]

    def _sums(self, weights: Tensor) -> Tensor:
        total = None
        for rows, block in self._row_blocks():
            total = self._add_sums(total, weights[:, rows], block)
        return summed(self._zeros(len(weights)) if total is None else total)

    def _zeros(self, rows: int) -> Tensor:
        return torch.zeros(rows, self.n, dtype=self.dtype, device=self.device)

    def _add_sums(self, total: Tensor | None, weights: Tensor, block: Tensor) -> Tensor:
        # Fewer rows do not repay putting the digits together.
        if self.is_bytes and self.device.type == "cpu" and has_byte_units(self.device) and len(block) >= 256:
            part = byte_weighted_sums(weights, block)
            return part if total is None else total.add_(part)
        total = self._zeros(len(weights)) if total is None else total
        factor, width = weights.to(total), self._width(len(block))
        for columns, out in zip(block.split(width, 1), total.split(width, 1), strict=True):
            out.addmm_(factor, columns.to(self.device).to(self.dtype))
        return total

    def _along(self, directions: Tensor, block: Tensor) -> Tensor:
        total = torch.zeros(len(block), len(directions), dtype=torch.float64, device=self.device)
        width = self._width(len(block))
        for columns, part in zip(block.split(width, 1), directions.split(width, 1), strict=True):
            # With the few directions on the left, the product is a quarter faster.
            total += (part.to(self.dtype) @ columns.to(self.device).to(self.dtype).T).T
        return total

    def project(self, directions: Tensor) -> Tensor:
        """A·Dᵀ for (k, n) directions, as (m, k)."""
        total = torch.zeros(self.m, len(directions), dtype=torch.float64, device=self.device)
        for rows, block in self._row_blocks():
            total[rows] = self._along(directions, block)
        total = summed(total)
        return (total - total.mean(0) if self.centred else total).cpu()

    def sweep(self, directions: Tensor, origin: Tensor, *, again: bool) -> tuple[Tensor, Tensor, Tensor]:
        """In one pass over a centred A: its mean row, Y = A·Dᵀ, and if asked `again` YᵀA, all on the device.

        `origin` is a guess at the mean, which keeps the sums small.
        """
        offset, total = self._along(directions, origin[None]), None
        coordinates = offset.new_zeros(self.m, len(directions))
        for rows, block in self._row_blocks():
            block = block.to(self.device)
            coordinates[rows] = self._along(directions, block) - offset
            weights = coordinates[rows].T[: len(directions) * again]
            total = self._add_sums(total, torch.cat([offset.new_full((1, len(block)), 1 / self.m), weights]), block)
        sums = summed(self._zeros(1 + len(directions) * again) if total is None else total)
        coordinates = summed(coordinates)
        mean, shift = sums[0].clone(), coordinates.mean(0)
        sums[1:].addr_(shift[: len(sums) - 1].to(mean), mean, alpha=-self.m)
        return mean, coordinates.sub_(shift), sums[1:]
