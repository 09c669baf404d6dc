"""Progress bars for long loops. Silent unless a caller turns them on, as the commands do."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tqdm import tqdm

_shown = ContextVar("progress_shown", default=False)


@contextmanager
def show_progress() -> Iterator[None]:
    token = _shown.set(True)
    try:
        yield
    finally:
        _shown.reset(token)


def progress[Item](items: Iterable[Item], label: str, total: int | None = None) -> Iterable[Item]:
    return tqdm(items, label, total, leave=False, delay=2, mininterval=1, disable=not _shown.get())
