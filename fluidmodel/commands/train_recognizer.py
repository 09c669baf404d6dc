"""`train_recognizer`: learn labelled conditions from a folder of clips for each."""

from pathlib import Path

import torch

from fluidmodel.commands.schemas import TrainRecognizerConfig
from fluidmodel.commands.site import region_of
from fluidmodel.core.errors import FluidModelError
from fluidmodel.core.files import atomic_write, existing_path
from fluidmodel.media.inbox import printable
from fluidmodel.media.reading import VideoReader
from fluidmodel.media.sources import IMAGE_SUFFIXES, VIDEO_SUFFIXES, files_in, is_shown, natural_order, videos_under
from fluidmodel.report.exports import write_rows
from fluidmodel.report.figures import count_table
from fluidmodel.report.run import Run
from fluidmodel.seastate.recognizer import UNKNOWN, Recognizer

OUTPUTS = ("confusion.csv",)


def _holds_runs(folder: Path) -> bool:
    """A run's own folder, or one with nothing but such folders."""
    if (folder / "config.yaml").is_file() and not files_in(folder, VIDEO_SUFFIXES):
        return True
    inside = [path for path in folder.iterdir() if is_shown(path.name)]
    return bool(inside) and all((path / "config.yaml").is_file() for path in inside)


def _folders(parent: Path) -> list[Path]:
    folders = (path for path in parent.iterdir() if path.is_dir() and is_shown(path.name))
    return sorted((folder for folder in folders if not _holds_runs(folder)), key=natural_order)


def _clips(label: Path, fps: float | None) -> list[VideoReader]:
    """Its videos; or if it has none, itself or its folders as images."""
    if videos := sorted(videos_under(label), key=lambda path: (path.parent, natural_order(path))):
        return [VideoReader(path) for path in videos]
    if folders := [folder for folder in (label, *_folders(label)) if files_in(folder, IMAGE_SUFFIXES)]:
        return [VideoReader(folder, fps=fps) for folder in folders]
    raise FluidModelError(f"{label} holds no video, such as an .mp4 or .mkv file. Put a clip there, or move it away.")


def run(config: TrainRecognizerConfig, report: Run, device: torch.device) -> list[str]:
    data = existing_path(config.data)
    folders = _folders(data) if data.is_dir() else []
    if not folders:
        raise FluidModelError(f"{data} must hold a folder for each label, such as calm/ and swell/, with its clips.")
    clips = {printable(folder.name): _clips(folder, config.fps) for folder in folders}
    region = region_of(config.region, next(iter(clips.values()))[0].framing.size)
    recognizer = Recognizer(region).to(device).fit(clips, seed=config.seed)
    recognizer.save(report.folder / "recognizer.pt")
    report.keep = True

    labels, counts, span = recognizer.labels, recognizer.confusion.cpu(), recognizer.confusion_seconds
    total, answers = int(counts.sum()), [*labels, UNKNOWN]
    accuracy = int(counts.diag().sum()) / total if total else None
    ways = {
        label: "clip" if len(clips[label]) > 1 else "time"
        for label, row in zip(labels, counts, strict=True)
        if row.any()
    }
    report.metrics(
        {
            "labels": labels,
            "accuracy": accuracy,
            "confusion": counts.tolist(),
            "excerpt_seconds": span,
            "held_out_by": ways,
        }
    )
    with atomic_write(report.folder / "confusion.csv") as scratch:
        write_rows(
            scratch, [["label", *answers], *([label, *row] for label, row in zip(labels, counts.tolist(), strict=True))]
        )
    report.picture("confusion", count_table(counts, labels, answers, f"Held-out excerpts of {span:g} s"))

    minutes = sum(clip.seconds for given in clips.values() for clip in given) / 60
    lines = [f"Learned {len(labels)} labels from {minutes:.1f} minutes of footage."]
    if accuracy is not None:
        width = max(map(len, labels))
        lines.append(
            f"Of {total} held-out excerpts of {span:g} s, {accuracy:.1%} are recognised. By answer, with unknown last:"
        )
        lines += [
            f"  {label:{width}}" + "".join(f"{count:6}" for count in row)
            for label, row in zip(labels, counts.tolist(), strict=True)
        ]
    if "time" in ways.values():
        lines.append("A label with one clip is held out by time, which flatters it. Add clips of other days.")
    if untested := [label for label in labels if label not in ways]:
        lines.append(f"Too short to hold any out: {', '.join(untested)}.")
    return lines
