"""A checkpoint is one file of tensors and builtins, with a kind and a format version (docs/formats.md)."""

import zipfile
from pathlib import Path
from typing import Any, ClassVar, Protocol, Self

import torch

from fluidmodel.core.errors import FluidModelError
from fluidmodel.core.files import PathLike, atomic_write, existing_path
from fluidmodel.core.limits import BadHeader, check_archive, check_claim

FORMAT_VERSION = 1
_WRITTEN_BY = {
    "surface_model": "the model.pt that `fluidmodel train` wrote",
    "prior": "the prior.pt that `fluidmodel train_prior` wrote",
    "recognizer": "the recognizer.pt that `fluidmodel train_recognizer` wrote",
}


class _Stored(Protocol):
    KIND: ClassVar[str]

    @classmethod
    def from_checkpoint(cls, content: dict[str, Any]) -> Self: ...


def write_checkpoint(path: PathLike, kind: str, state: dict[str, Any]) -> None:
    with atomic_write(path) as scratch, scratch.open("wb") as file:
        torch.save({"library": "fluidmodel", "kind": kind, "version": FORMAT_VERSION, "state": state}, file)


def open_checkpoint[Model: _Stored](path: PathLike, *classes: type[Model]) -> Model:
    """What the file holds, on the CPU, if it is one of these classes."""
    wanted = " or ".join(_WRITTEN_BY[model.KIND] for model in classes)
    content = _read(existing_path(path), f"Give {wanted}.")
    kind = str(content.get("kind"))
    if kind not in _WRITTEN_BY:
        raise FluidModelError(f"{path} holds a {kind}, which this release does not know. Upgrade fluidmodel.")
    model = next((model for model in classes if kind == model.KIND), None)
    if model is None:
        raise FluidModelError(f"{path} holds a {kind.replace('_', ' ')}. Give {wanted}.")
    try:
        return model.from_checkpoint(content["state"])
    except (LookupError, AttributeError, TypeError, ValueError, RuntimeError) as error:
        raise FluidModelError(f"{path} is damaged: parts of the model are missing. Train it again.") from error


def _claimed_bytes(content: Any, seen: set[int]) -> int:
    """A tensor's shape may claim far more than its storage holds."""
    if id(content) in seen or not isinstance(content, torch.Tensor | dict | list | tuple):
        return 0
    seen.add(id(content))
    if isinstance(content, torch.Tensor):
        return content.numel() * content.itemsize
    return sum(_claimed_bytes(item, seen) for item in (content.values() if isinstance(content, dict) else content))


def _read(path: Path, cure: str) -> dict[str, Any]:
    if path.is_dir():
        raise FluidModelError(f"{path} is a folder. {cure}")
    try:
        check_archive(path)
        # torch.load skips the archive's checksums, so flipped bits would load as a different model.
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is not None:
                raise zipfile.BadZipFile("wrong checksum")
        content = torch.load(path, map_location="cpu", weights_only=True)
        check_claim(path, _claimed_bytes(content, set()), path.stat().st_size)
    except BadHeader:
        raise
    except Exception as error:  # the unpickler raises whatever the bytes lead it to
        raise FluidModelError(f"{path} is damaged, or is not a fluidmodel checkpoint. {cure}") from error
    if not isinstance(content, dict) or content.get("library") != "fluidmodel":
        raise FluidModelError(f"{path} is another program's checkpoint. {cure}")
    if content.get("version") != FORMAT_VERSION:
        raise FluidModelError(
            f"{path} has format version {content.get('version')}, and this release reads version {FORMAT_VERSION}. "
            "Upgrade fluidmodel."
        )
    return content
