"""How the CPU's fused loops divide their work."""

from functools import cache

import numba
import numpy as np
import torch


@cache
def _most_threads() -> int:
    """Numba shares torch's OpenMP threads, and sets their number when it starts."""
    before, most = torch.get_num_threads(), numba.get_num_threads()
    torch.set_num_threads(before)
    return most


def shares_of(count: int, least: int) -> np.ndarray:
    """The bounds of each thread's share of `count` jobs. A thread is worth starting for `least` of them."""
    threads = min(torch.get_num_threads(), _most_threads(), 1 + count // least)
    return np.arange(threads + 1) * count // threads
