"""Runs every `sh` and `python` example in README.md and docs/: `python tests/examples.py [PAGE ...]`.

The examples of a page run in order, with one namespace, in one temporary folder. That folder holds a small stand-in,
made from the built-in sea, for each input that they name. This shows that they run, not that their results are good.

To be quick, `fluidmodel` lines run in this process, all training stops after a few steps, the flow database has a few
fields, and `monitor` does not follow its folder. `torchrun` lines start real workers, on this machine only. `make`
lines are dry runs in the checkout, `tensorboard` lines load the events, `sqlite3` lines go through Python's module,
and `pip install` and `git` lines are skipped. Any other line fails.
"""

import io
import os
import re
import shlex
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import textwrap
import time
import traceback
from collections.abc import Iterator
from contextlib import chdir, closing, contextmanager, redirect_stderr, redirect_stdout
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import torch
from PIL import Image
from tensorboard.backend.event_processing.event_file_loader import EventFileLoader

import fluidmodel as fm
from fluidmodel.commands import cli
from fluidmodel.surface.trainer import Trainer

ROOT = Path(__file__).resolve().parents[1]
SURFACE_STEPS, PRIOR_STEPS = 10, 2
QUICK = {
    "train": [f"surface.steps={SURFACE_STEPS}"],
    "train_prior": [f"method.steps={PRIOR_STEPS}", "fields=4"],
    "monitor": ["follow=false", "settle=0"],
}
WIDTH, HEIGHT = 320, 48  # a strip, since examples ask for width=320 and the cost goes with the area
CAMERA = fm.Camera(height=25, tilt=28)


class Example(NamedTuple):
    language: str
    line: int
    code: str  # one command, or a whole block of Python


def examples(page: Path) -> Iterator[Example]:
    text = page.read_text(encoding="utf-8")
    for block in re.finditer(r"^ *```(\w*)\n(.*?)^ *```$", text, re.MULTILINE | re.DOTALL):
        language, code, first = block[1], textwrap.dedent(block[2]), text.count("\n", 0, block.start(2)) + 1
        if language == "python":
            yield Example(language, first, code)
        elif language == "sh":
            for command in re.finditer(r"^ *[^#\s](?:\\\n|.)*", code, re.MULTILINE):
                yield Example(language, first + code.count("\n", 0, command.start()), command[0].replace("\\\n", " "))


# Stand-ins. Each takes the path to write.


def sea(path, seconds=48, fps=5, width=WIDTH, height=HEIGHT, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    options = {"peak_period": 4.0, "depth": 5.0, "camera": CAMERA} | options
    fm.write_video(path, fm.synthetic_sea(seconds, fps=fps, width=width, height=height, **options).frames, fps)


def large_sea(path):
    frames = fm.synthetic_sea(14, fps=5, width=160, height=90).frames
    fm.write_video(path, frames.repeat_interleave(8, 2).repeat_interleave(8, 3), 5)


def picture(path, frame):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(frame.permute(1, 2, 0).squeeze(2).numpy()).save(path)


def photo(path, seed=0):
    picture(path, fm.synthetic_sea(0.1, width=96, height=64, noise=10, seed=seed).frames[0])


def photos(path):
    for seed in range(3):
        photo(path / f"{seed}.jpg", seed)


def mask(path, rows=slice(16, 28), columns=slice(40, 60)):
    white = torch.zeros(1, HEIGHT, WIDTH, dtype=torch.uint8)
    white[:, rows, columns] = 255
    picture(path, white)


def control_points(path):
    pixels = torch.tensor([[20.0, 8], [160, 4], [300, 10], [30, 42], [170, 36], [290, 44]], dtype=torch.float64)
    rows = torch.cat([pixels, CAMERA.trace(HEIGHT, WIDTH, pixels)[0]], 1).tolist()
    path.write_text("column,row,east,north\n" + "".join(",".join(f"{x:.2f}" for x in row) + "\n" for row in rows))


@cache
def moving(kind):
    return next(fm.synthetic_flows(kind, 1, width=96, height=64, frames=3))


def numbered_frames(path, kind):
    for number, frame in enumerate(moving(kind).frames):
        picture(path / f"{number}.png", frame)


def flow_fields(path):
    path.mkdir()
    for number, clip in enumerate(fm.synthetic_flows("fluid", 3, width=160, height=160)):
        fm.write_flow(path / f"{number}.flo", clip.flow[0])


def labelled(path):
    for seed, (label, period) in enumerate({"calm": 3.0, "swell": 6.0}.items()):
        sea(path / label / "1.mp4", 20, width=96, height=54, peak_period=period, seed=seed)


def camera_folder(path):
    for minute in range(2):
        sea(path / f"cam_20270104_130{minute}00.mp4", 60, width=96, height=54, start=60 * minute)


def recognizer(path):
    clips = {"calm": fm.synthetic_sea(20, peak_period=3, width=96), "swell": fm.synthetic_sea(20, width=96)}
    fm.Recognizer().fit(clips).save(path)


def surface_model(path):
    fm.SurfaceModel().fit(fm.synthetic_sea(30, fps=5, width=WIDTH, height=HEIGHT, camera=CAMERA)).save(path)


def foe_file(path):
    """Two filters of 2 × 2: the differences across and down."""
    path.write_text("2 2\n0 1 0 1\n0 0 1 1\n0.5 0.5\n0.1 -0.1 0.1 -0.1\n0.1 0.1 -0.1 -0.1\n")


STAND_INS = {
    "later.mp4": partial(sea, seconds=10, start=60),
    "night.mp4": partial(sea, seconds=2, width=64, noise=15),
    "river.mp4": partial(sea, seconds=1, width=640, current=(1.0, 0.0)),
    "drone.mp4": partial(sea, camera="plan"),
    "storm.mp4": partial(sea, seconds=120, width=96, height=54),
    "photo.jpg": photo,
    "photos": photos,
    "boat.png": mask,
    "clock.png": mask,
    "water.png": partial(mask, rows=slice(4, None), columns=slice(None)),
    "points.csv": control_points,
    "a.png": lambda path: picture(path, moving("rigid").frames[0]),
    "b.png": lambda path: picture(path, moving("rigid").frames[1]),
    "a.flo": lambda path: fm.write_flow(path, moving("rigid").flow[0]),
    "truth.flo": lambda path: fm.write_flow(path, torch.zeros(2, HEIGHT, 640)),  # of river.mp4
    "frames": partial(numbered_frames, kind="rigid"),
    "piv": partial(numbered_frames, kind="fluid"),
    "my_fields": flow_fields,
    "labelled": labelled,
    "camera": camera_folder,
}
BY_ENDING = {".mp4": sea, ".foe": foe_file, "/recognizer.pt": recognizer, "/model.pt": surface_model}


def provide(code: str, store: Path) -> None:
    """Put the inputs that `code` names in the current folder, but not what it writes to an `output_dir` itself."""
    outputs = tuple(f"{folder}/" for folder in re.findall(r"output_dir=([\w/]*\w)", code))
    for name in sorted({word.rstrip("/") for word in re.findall(r"""(?<=[="'\[,])\w[\w./]*""", code)}):
        make = STAND_INS.get(name) or next((each for end, each in BY_ENDING.items() if name.endswith(end)), None)
        if make is None or name.startswith(outputs):
            continue
        make = large_sea if make is sea and "crop=" in code else make
        kept = store / str(id(make)) / f"input{Path(name).suffix}"
        if not kept.exists():
            kept.parent.mkdir(exist_ok=True)
            make(kept)
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if kept.is_dir() else shutil.copy)(kept, name)


# Running.


@contextmanager
def short_training() -> Iterator[None]:
    train, train_prior = Trainer.train, fm.train_prior
    with (
        patch.object(Trainer, "train", lambda self, steps: train(self, min(steps, SURFACE_STEPS))),
        patch.object(fm, "train_prior", lambda *given, **keys: train_prior(*given, **keys | {"steps": PRIOR_STEPS})),
    ):
        yield


def run_program(words: list[str], folder: Path | None = None) -> None:
    done = subprocess.run(words, cwd=folder, capture_output=True, text=True, timeout=300)
    if done.returncode:
        sys.exit(f"exit status {done.returncode}\n{done.stdout}{done.stderr}")


def torchrun(words: list[str]) -> None:
    if any(re.match(r"--(nnodes|rdzv|master)", word) for word in words):
        sys.exit("an example for several machines cannot be run: put it in a `text` block")
    start = words.index("-m")
    options = [re.sub(r"(--nproc.per.node)=.*", r"\1=2", word) for word in words[:start] if word != "--standalone"]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    run_program([*launcher, *options, *words[start:], *QUICK.get(words[start + 2], [])])


def run_command(line: str) -> None:
    words = shlex.split(line, comments=True)
    variables = {}
    while re.match(r"[A-Z_]+=", words[0]):
        name, _, value = words.pop(0).partition("=")
        variables[name] = value
    with patch.dict(os.environ, variables):
        match words:
            case ["fluidmodel", command, *keys] | ["python", "-m", "fluidmodel", command, *keys]:
                with patch.object(sys, "argv", ["fluidmodel", command, *keys, *QUICK.get(command, [])]):
                    cli.main()
            case ["torchrun", *rest] if "-m fluidmodel " in " ".join(rest):
                torchrun(rest)
            case ["make", *rest]:
                run_program(["make", "-n", *rest], ROOT)
            case ["tensorboard", "--logdir", folder]:
                files = Path(folder).rglob("*tfevents*")
                if not any(event.HasField("summary") for file in files for event in EventFileLoader(str(file)).Load()):
                    sys.exit(f"{folder} holds nothing for TensorBoard to show")
            case ["sqlite3", file, query]:
                with closing(sqlite3.connect(f"file:{file}?mode=rw", uri=True)) as database:
                    database.execute(query).fetchall()
            case ["pip", "install", *_] | ["git", *_]:
                pass
            case _:
                sys.exit("tests/examples.py does not know how to check this line")


def failure(page: Path, example: Example, namespace: dict) -> str | None:
    """Run the example. If it fails, say where and why."""
    output, line = io.StringIO(), example.line
    try:
        with redirect_stdout(output), redirect_stderr(output):
            if example.language == "sh":
                run_command(example.code)
            else:
                exec(compile("\n" * (line - 1) + example.code, str(page), "exec"), namespace)
        return None
    except SystemExit as error:
        if not error.code:  # as after --help
            return None
        cause = f"{example.code}\n{error.code}"
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        line = next((frame.lineno for frame in frames if frame.filename == str(page)), line)
        cause = traceback.format_exc()
    return f"{os.path.relpath(page, ROOT)}:{line}: {cause}\n{output.getvalue()[-2000:]}"


def main(names: list[str]) -> None:
    pages = {page.stem: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
    if unknown := [name for name in names if Path(name).stem not in pages]:
        sys.exit(f"There is no page {unknown[0]}. The pages are {', '.join(pages)}.")
    failures, count, began = [], 0, time.monotonic()
    with tempfile.TemporaryDirectory() as store, short_training():
        for page in [pages[Path(name).stem] for name in names] or pages.values():
            found, namespace = list(examples(page)), {"__name__": "__main__"}
            with tempfile.TemporaryDirectory() as folder, chdir(folder):
                provide("\n".join(example.code for example in found), Path(store))
                for example in found:
                    start, cause = time.monotonic(), failure(page, example, namespace)
                    verdict, seconds = "FAILED" if cause else "ok", time.monotonic() - start
                    print(f"{verdict:6} {seconds:5.1f} s  {os.path.relpath(page, ROOT)}:{example.line}", flush=True)
                    failures += [cause] if cause else []
            count += len(found)
    print(f"{count - len(failures)} of {count} examples ran, in {time.monotonic() - began:.0f} s.")
    if failures:
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    main(sys.argv[1:])
