"""`monitor` on built-in seas: false alarms, delays, kills, speed and memory. Linux only.

Footage is rendered once and kept in `--cache`. Seeds from 100,000 up are for tuning, and 0 for the score.
"""

import argparse
import random
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import torch
from harness import header, machine, row, status_megabytes
from seas import compress, long_video
from torch.nn.functional import avg_pool2d, interpolate

import fluidmodel as fm

FPS, WIDTH = 5, 160


def shore(frames):
    """With a still, textured coast over the top third."""
    rough = torch.rand(1, 1, 8, 40, generator=torch.Generator().manual_seed(0))
    rows = frames.shape[1] // 3
    coast = 40 + 150 * interpolate(rough, (rows, frames.shape[2]), mode="bilinear")[0]
    return torch.cat([coast + 1.5 * torch.randn(len(frames), *coast.shape[1:]), frames[:, rows:]], 1)


def shifted(frames):
    """By 5% of the picture, down and across."""
    height, width = frames.shape[1:]
    return interpolate(frames[:, None, height // 20 :, width // 20 :], (height, width), mode="bilinear")[:, 0]


EVENTS = {  # the alarm that each should raise, the sea's options, and what happens to the frames
    "period × 1.25": ("condition", {"peak_period": 1.25}, None),
    "period / 1.25": ("condition", {"peak_period": 0.8}, None),
    "frozen": ("frozen", {}, lambda frames: frames[:1].expand_as(frames)),
    "frozen under noise": ("frozen", {}, lambda frames: frames[:1] + 2 * torch.randn(frames.shape)),
    "dark": ("dark", {}, lambda frames: frames * 0.1),
    "fog": ("fogged", {}, lambda frames: 0.25 * frames + 0.75 * 190),
    "misted lens": ("fogged", {}, lambda frames: avg_pool2d(frames, 9, 1, 4, count_include_pad=False)),
    "shifted by 5%": ("knocked", {}, shifted),
    "rolled by 5°": ("knocked", {"camera": fm.Camera(roll=5)}, None),
    "calm (no fault)": (None, {"wave_height": 0.15}, None),
}


def write_clip(folder, number, seconds, period, seed, *, land=False, options=None, change=None, **size):
    moment = datetime(2027, 1, 4, tzinfo=UTC) + timedelta(seconds=number * seconds)
    path = folder / f"cam_{moment:%Y%m%d_%H%M%S}.mp4"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        options = {"width": WIDTH, "fps": FPS} | size | (options or {})
        options["peak_period"] = period * options.get("peak_period", 1)
        frames = fm.synthetic_sea(seconds, start=number * seconds, gray=True, seed=seed, **options).frames[:, 0].float()
        frames = shore(frames) if land else frames
        compress(path, (change or torch.clone)(frames).round().clamp(0, 255).byte().numpy(), options["fps"])
    return path


def start(source, output, *keys):
    arguments = "monitor", f"folder={source}", f"output_dir={output}", "follow=false", "settle=0", *keys
    return subprocess.Popen([sys.executable, "-m", "fluidmodel", *arguments], stdout=subprocess.DEVNULL)


def table(output, statement):
    with closing(sqlite3.connect(output / "monitor.sqlite")) as log:
        return log.execute(statement).fetchall()


def raised(source, output, *keys):
    if start(source, output, *keys).wait():
        sys.exit("monitor failed")
    return table(output, "SELECT name, window_id FROM alarms WHERE event = 'raised'")


def recognizer(cache):
    if not (path := cache / "recognizer.pt").exists():
        clips = {
            f"{period} s": [
                fm.synthetic_sea(60, peak_period=period, width=WIDTH, fps=FPS, seed=900 + n) for n in range(3)
            ]
            for period in (4.8, 6, 7.5)
        }
        fm.Recognizer().fit(clips).save(path)
    return f"recognizer={path}"


def steady(cache, scratch, seed):
    header("2 hours of steady sea", "windows", "alarms")
    for period, seconds, keys in ((6, 60, [recognizer(cache)]), (8, 180, [])):
        folder, output = cache / f"steady{period}-{seed}", scratch / f"steady{period}"
        for number in range(7200 // seconds):
            write_clip(folder, number, seconds, period, seed)
        alarms = raised(folder, output, *keys)
        name = f"period {period} s, windows of {seconds} s" + ", with a recognizer" * bool(keys)
        row(name, *table(output, "SELECT count(*) FROM windows")[0], alarms or 0)


def events(cache, scratch, seed):
    header("after 6 sound windows of 60 s", "open water: alarms, by window", "with a coast")
    for index, (name, (_, options, change)) in enumerate(EVENTS.items()):
        cells = []
        for land in (False, True):
            if land and "camera" in options:  # the painted coast would not turn
                cells.append("")
                continue
            folder = cache / f"event{index}-{land}-{seed}"
            for number in range(6, 9):
                write_clip(folder, number, 60, 6, seed, land=land, options=options, change=change)
            for number in range(6):
                shutil.copy2(write_clip(cache / f"sound-{land}-{seed}", number, 60, 6, seed, land=land), folder)
            alarms = raised(folder, scratch / folder.name)
            cells.append(", ".join(f"{alarm} in {window - 6}" for alarm, window in alarms) or "none")
        row(name, *cells)


def kills(cache, scratch, seed):
    """Each kill falls at a random moment of start-up or of the first windows that are left."""
    folder, uniform = cache / f"kills-{seed}", random.Random(seed).uniform
    for number in range(40):
        fault = EVENTS["dark" if number in (11, 12) else "fog" if number == 30 else "period × 1.25"][2]
        path = write_clip(folder, number, 90, 6 if number < 20 else 7.5, seed, change=fault)
        if number == 25:
            path.write_bytes(path.read_bytes()[:9000])
    keys = recognizer(cache), "window=45", "above.peak_period=6.8"
    began = time.perf_counter()
    process = start(folder, scratch / "calm", *keys)
    while not (scratch / "calm" / "latest.png").exists():
        time.sleep(0.01)
    first = time.perf_counter() - began
    process.wait()
    pace, reached = (time.perf_counter() - began - first) / 78, []
    for _ in range(20):
        process = start(folder, scratch / "killed", *keys)
        time.sleep(first + uniform(-3, 7) * pace)
        process.kill()
        if process.wait() == 0:
            sys.exit("the monitor finished before it was killed")
        reached += (
            table(scratch / "killed", "SELECT count(*) FROM windows")[0]
            if (scratch / "killed" / "windows.csv").exists()
            else [0]
        )
    raised(folder, scratch / "killed", *keys)

    def content(output):
        tables = [table(output, f"SELECT * FROM {name}") for name in ("windows", "alarms", "skipped")]
        return tables, {path.name: path.read_bytes() for path in (*output.glob("*.csv"), *output.glob("snapshots/*"))}

    calm = content(scratch / "calm")
    print(f"\nKilled after {reached} windows. {[len(rows) for rows in calm[0]]} windows, alarms and skipped files.")
    print("The log, CSV files and snapshots are", "the same." if calm == content(scratch / "killed") else "DIFFERENT.")


def watched(source, output, *keys):
    """Seconds in all, and the memory as each window is logged."""
    began, process, memory = time.perf_counter(), start(source, output, *keys), []
    while process.poll() is None:
        time.sleep(0.2)
        if (output / "windows.csv").exists() and process.poll() is None:
            count = (output / "windows.csv").read_bytes().count(b"\n") - 1
            with suppress(OSError, TypeError):  # it has just ended
                memory += [status_megabytes("VmHWM", process.pid)] * (count - len(memory))
    return time.perf_counter() - began, memory


def speed(cache, scratch, seed):
    header("640 × 360, with a recognizer", "seconds", "× real time", "peak MB after 10%, 50% and all")
    clips, long = cache / "large", long_video(cache)
    clips.mkdir(exist_ok=True)
    for number, path in ((number, clips / f"clip{number}.mp4") for number in range(200)):
        if not path.exists() and number < 30:
            compress(path, fm.read_video(long, start=20 * number, seconds=20, gray=True).frames[:, 0].numpy(), 30)
        elif not path.exists():
            shutil.copy(clips / f"clip{number % 30}.mp4", path)
    if not (model := cache / "model.pt").exists():  # how well it is trained does not change its speed
        fm.SurfaceModel(steps=0, detail=False).fit(fm.read_video(long, seconds=20, width=320, gray=True)).save(model)
    camera = "camera.height=20", "camera.tilt=24", "camera.heading=0", "camera.field_of_view=50"
    jobs = {
        "one video of 10 minutes at 30 fps": (long, 600, ()),
        "the same, with a surface model": (long, 600, (f"model={model}",)),
        "the same, with a calibrated camera": (long, 600, camera),
        "200 clips of 20 s": (clips, 4000, ()),
    }
    for index, (name, (source, seconds, keys)) in enumerate(jobs.items()):
        took, memory = watched(source, scratch / f"speed{index}", recognizer(cache), *keys)
        marks = (memory[int(share * (len(memory) - 1))] for share in (0.1, 0.5, 1))
        row(name, f"{took:.0f}", f"{seconds / took:.1f}", ", ".join(f"{mark:.0f}" for mark in marks))


def main():
    parts = {part.__name__: part for part in (steady, events, kills, speed)}
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--parts", nargs="+", default=list(parts), choices=list(parts))
    arguments.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir()) / "fluidmodel-monitor")
    arguments.add_argument("--seed", type=int, default=0)
    options = arguments.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(options.seed)
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        for part in options.parts:
            parts[part](options.cache, Path(scratch), options.seed)


if __name__ == "__main__":
    main()
