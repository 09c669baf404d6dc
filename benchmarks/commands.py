"""Wall time and peak memory of the commands, start-up included, and the same work through Python. Linux only."""

import tempfile
from pathlib import Path

from harness import command, header, machine, parser, row, seconds

import fluidmodel as fm


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--clip", default="surf.mp4")
    options = arguments.parse_args()
    path = options.data / "water" / options.clip
    print(f"{machine()}; {options.clip}")
    header("job", "seconds", "frames a second", "peak memory")
    with tempfile.TemporaryDirectory() as folder:
        checkpoint = Path(folder) / "train" / "model.pt"
        took, memory = command("train", f"video={path}", f"output_dir={checkpoint.parent}")
        row(f"`train` (a checkpoint of {checkpoint.stat().st_size / 1e6:.0f} MB)", f"{took:.0f}", "", memory)
        model = fm.load(checkpoint)
        frames = fm.read_video(path, width=model.views[0].shape[2]).frames
        jobs = {
            "simulate": ("seconds=30", round(30 * model.fps)),
            "track": (f"video={path}", len(frames)),
            "forecast": (f"video={path}", 0),
        }
        for name, (key, count) in jobs.items():
            took, memory = command(name, f"model={checkpoint}", key, f"output_dir={folder}/{name}")
            row(f"`{name}`", f"{took:.1f}", f"{count / took:.0f}" if count else "", memory)
    calls = {
        "sample": (lambda: model.sample(300), 300),
        "track": (lambda: model.track(frames[:100]), 100),
        "forecast": (lambda: model.forecast(frames[:16], 25), 25),
    }
    for name, (call, count) in calls.items():
        took, _ = seconds(call, 3)
        row(f"`model.{name}`, {count} frames", f"{took:.2f}", f"{count / took:.0f}", "")


if __name__ == "__main__":
    main()
