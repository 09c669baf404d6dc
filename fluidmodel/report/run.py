"""One run's folder."""

import io
import json
import shutil
import time
from collections.abc import Mapping
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from PIL import Image
from torch import Tensor

from fluidmodel.core.errors import FluidModelError
from fluidmodel.core.files import atomic_write, full_path
from fluidmodel.core.frames import to_bytes

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter

_RESULTS = (
    "config.yaml",
    "metrics.json",
    "pictures",
    "tensorboard",
    "model.pt",
    "prior.pt",
    "recognizer.pt",
    "monitor.sqlite*",
)
_GIF_WIDTH, _GIF_FRAMES = 660, 100


def new_folder(name: str) -> Path:
    """A folder under outputs/ that no other run has, even one started in the same second."""
    stem = f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    for attempt in count(1):
        folder = full_path("outputs") / (stem if attempt == 1 else f"{stem}-{attempt}")
        try:
            folder.mkdir(parents=True)
            break
        except FileExistsError:
            continue
    return folder


def began_with(folder: Path, config: str) -> bool:
    """Whether a run of this very config began there."""
    began = folder / "config.yaml"
    return began.is_file() and began.read_bytes() == config.encode()


def write_metrics(folder: Path, values: Mapping[str, Any]) -> None:
    with atomic_write(folder / "metrics.json") as scratch:
        scratch.write_text(json.dumps(values, indent=2, allow_nan=False) + "\n", encoding="utf-8")


def _to_image(picture: Tensor) -> Image.Image:
    return Image.fromarray(to_bytes(picture).cpu().expand(3, -1, -1).permute(1, 2, 0).numpy())


class Run:
    """Claims a folder, and writes pictures, TensorBoard events and metrics there.

    `outputs` are the patterns of the other files that the command writes. A folder that holds any result is refused, so
    no run overwrites another's, or its own input. With `again`, an unfinished run goes on in its folder.
    """

    def __init__(self, folder: Path, config: str, outputs: tuple[str, ...], *, made: bool, again: bool = False) -> None:
        self.folder, self._made = folder, made or not folder.exists()
        self.keep = False  # set once there are results that a failure should leave
        folder.mkdir(parents=True, exist_ok=True)
        self._patterns = (*_RESULTS, *outputs)
        if not again:
            self._claim(config)

    def _refuse_results(self) -> None:
        taken = [path.name for path in self._results()]
        if taken:
            raise FluidModelError(
                f"{self.folder} already holds {taken[0]}, which is never overwritten. Choose a new output_dir."
            )

    def _claim(self, config: str) -> None:
        self._refuse_results()
        with (self.folder / "config.yaml").open("x", encoding="utf-8") as file:  # only one of two racing runs gets past
            file.write(config)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if "_board" in vars(self):
            self._board.close()
        worth_keeping = self.keep or any((self.folder / name).exists() for name in ("model.pt", "prior.pt"))
        if failure and not worth_keeping:  # let the folder be used again
            for path in self._results():
                shutil.rmtree(path) if path.is_dir() else path.unlink()
            if self._made and not any(self.folder.iterdir()):
                self.folder.rmdir()

    def _results(self) -> list[Path]:
        return [path for pattern in self._patterns for path in self.folder.glob(pattern)]

    @cached_property
    def _board(self) -> "SummaryWriter":
        from torch.utils.tensorboard import SummaryWriter

        return SummaryWriter(str(self.folder / "tensorboard"), flush_secs=10)

    def scalar(self, tag: str, value: float, step: int = 0) -> None:
        self._board.add_scalar(tag, value, step)

    def picture(self, name: str, picture: Tensor, step: int = 0) -> None:
        """A (C, H, W) image, in TensorBoard and as pictures/NAME.png."""
        self._publish(name, "png", [_to_image(picture)], step)

    def animation(self, name: str, frames: Tensor, fps: float) -> None:
        """The start of a clip, in TensorBoard and as pictures/NAME.gif. `add_video` logs nothing without moviepy 1."""
        stride = int(fps // 25) + 1
        images = [_to_image(frame) for frame in frames[::stride][:_GIF_FRAMES]]
        for image in images:
            image.thumbnail((_GIF_WIDTH, _GIF_WIDTH))
        if frames.shape[1] == 1:  # Pillow's palette lookup is too coarse for greys
            images = [image.convert("L") for image in images]
        else:
            palette = images[len(images) // 2].quantize()
            images = [image.quantize(palette=palette, dither=Image.Dither.NONE) for image in images]
        delay = min(1000 * stride / fps, 1000)
        self._publish(name, "gif", images, 0, save_all=True, append_images=images[1:], duration=delay, loop=0)

    def _publish(self, name: str, suffix: str, images: list[Image.Image], step: int, **options: Any) -> None:
        from tensorboard.compat.proto.summary_pb2 import Summary

        encoded = io.BytesIO()
        images[0].save(encoded, suffix, **options)
        with atomic_write(self.folder / "pictures" / f"{name}.{suffix}") as scratch:
            scratch.write_bytes(encoded.getvalue())
        width, height = images[0].size
        image = Summary.Image(height=height, width=width, colorspace=3, encoded_image_string=encoded.getvalue())
        self._board._get_file_writer().add_summary(Summary(value=[Summary.Value(tag=name, image=image)]), step)

    def metrics(self, values: Mapping[str, Any]) -> None:
        """Write metrics.json, and its plain numbers to TensorBoard."""
        write_metrics(self.folder, values)
        for name, value in values.items():
            if isinstance(value, int | float):
                self.scalar(f"metrics/{name}", value)
