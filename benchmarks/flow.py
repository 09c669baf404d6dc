"""Optical flow on real and standard data, beside OpenCV and scikit-image (docs/flow-benchmarks.md)."""

import tempfile
from pathlib import Path
from statistics import fmean

import cv2
import numpy as np
import torch
from harness import command, header, listed, machine, parser, row, seconds
from PIL import Image
from skimage.registration import optical_flow_tvl1

import fluidmodel as fm

PUBLISHED = {"clg_linear": 2.93, "clg": 1.70, "clg_lorentzian": 1.76, "roth_black": 1.82}


def grey(path):
    return torch.from_numpy(np.array(Image.open(path).convert("L")))[None]


def pairs(data, name):
    """(first, second, truth) for each pair of a set."""
    if name == "yosemite":
        folders, files = [data / "flow/yosemite/cloudless"], ("yos_img_08.pgm", "yos_img_09.pgm", "yos_flow_08.flo")
    else:
        folders = sorted((data / "flow" / name).iterdir())
        files = ("a.tif", "b.tif", "truth.flo") if name == "fluid" else ("frame10.png", "frame11.png", "flow10.flo")
    return [(grey(each / files[0]), grey(each / files[1]), fm.read_flow(each / files[2])) for each in folders]


def clouds(data):
    """Frames 2 to 16, the index of the pair from 9 to 10, and its truth."""
    folder = data / "flow/yosemite/clouds"
    frames = torch.stack([grey(folder / f"yos{number}.tif") for number in range(2, 17)])
    return frames, 7, fm.read_flow(folder / "yos9_flow.flo")


def opencv(create):
    return lambda a, b: torch.from_numpy(create().calc(a[0].numpy(), b[0].numpy(), None)).permute(2, 0, 1)


def ours(preset, **options):
    return lambda a, b: fm.optical_flow(a, b, preset, **options)


PEERS = {
    "OpenCV DIS, medium": opencv(lambda: cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)),
    "OpenCV DeepFlow": opencv(cv2.optflow.createOptFlow_DeepFlow),
    "OpenCV TV-L1": opencv(cv2.optflow.DualTVL1OpticalFlow_create),
    "scikit-image TV-L1": lambda a, b: torch.from_numpy(optical_flow_tvl1(a[0].numpy(), b[0].numpy())).flip(0),
}


def mean_error(flow, truth, score=fm.endpoint_error):
    return float(score(flow, truth).nanmean())


def side_by_side(data, name, presets):
    header(name, "px", "degrees", "seconds a pair", "px of each pair")
    examples = pairs(data, name)
    for label, method in {**{f"`{preset}`": ours(preset) for preset in presets}, **PEERS}.items():
        repeats = 1 if "TV-L1" in label else 3
        times, flows = zip(*(seconds(lambda p=pair, f=method: f(*p[:2]), repeats) for pair in examples), strict=True)
        endpoint, angular = (
            [mean_error(flow, pair[2], score) for flow, pair in zip(flows, examples, strict=True)]
            for score in (fm.endpoint_error, fm.angular_error)
        )
        row(label, f"{fmean(endpoint):.3f}", f"{fmean(angular):.2f}", f"{fmean(times):.2f}", listed(endpoint))


def yosemite(data):
    ((first, second, truth),), (frames, index, exact) = pairs(data, "yosemite"), clouds(data)
    header(
        "Yosemite, degrees", "published", "cloudless", "median offset, px", "without it", "clouds", "with neighbours"
    )
    presets = [*PUBLISHED, "horn_schunck", "lucas_kanade", "clg3d", "rigid", "fluid"]
    for label, method in {**{name: ours(name) for name in presets}, "DeepFlow": PEERS["OpenCV DeepFlow"]}.items():
        flow = method(first, second)
        offset = (flow - truth).flatten(1).nanmedian(1).values
        scored = [(flow, truth), (flow - offset.view(2, 1, 1), truth), (method(*frames[index : index + 2]), exact)]
        scored += [(fm.video_flow(frames, label)[index], exact)] if label in presets[-3:] else []
        errors = [f"{mean_error(*pair, fm.angular_error):.2f}" for pair in scored]
        row(label, PUBLISHED.get(label, ""), errors[0], listed(offset.tolist()), *errors[1:])


def sizes(data):
    """Real water, which nothing was tuned to."""
    header("seconds a pair", "`rigid`", "`fast`", "`fluid`", "DeepFlow", "`flow` command", "its peak memory")
    for width in (160, 640, 1920):
        frames = fm.read_video(data / "water/swash.mp4", seconds=0.1, width=width, gray=True).frames[:2]
        methods = [*map(ours, ("rigid", "fast", "fluid")), PEERS["OpenCV DeepFlow"]]
        times = [f"{seconds(lambda f=method, x=frames: f(*x), 3)[0]:.3f}" for method in methods]
        with tempfile.TemporaryDirectory() as folder:
            for name, frame in zip("ab", frames, strict=True):
                Image.fromarray(frame[0].numpy()).convert("RGB").save(Path(folder) / f"{name}.png")
            took, memory = command("flow", f"input={folder}/a.png", f"second={folder}/b.png", f"output_dir={folder}")
        row(f"{width} × {frames.shape[2]}", *times, f"{took:.1f}", memory)
    header("`flow` on video", "pairs a second", "peak memory")
    for clip, length, options in (
        ("open_water.mp4", 5, ()),
        ("open_water.mp4", 15, ()),
        ("shore.mp4", 2, ()),
        ("shore.mp4", 5, ("preset=fast",)),
        ("swash.mp4", 0.6, ()),
    ):
        path = data / "water" / clip
        with tempfile.TemporaryDirectory() as folder:
            took, memory = command("flow", f"input={path}", f"seconds={length}", *options, f"output_dir={folder}")
        row(
            " ".join([f"`{clip}`, {length} s", *options]),
            f"{(length * fm.open_video(path).fps - 1) / took:.1f}",
            memory,
        )


PARTS = {
    "middlebury": lambda data: side_by_side(data, "middlebury", ["rigid", "fast", "rigid_first_order"]),
    "fluid": lambda data: side_by_side(data, "fluid", ["fluid", "fluid_first_order", "rigid"]),
    "yosemite": yosemite,
    "sizes": sizes,
}


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    options = arguments.parse_args()
    print(f"{machine()}, OpenCV {cv2.__version__} on {cv2.getNumThreads()} threads")
    for part in options.parts:
        PARTS[part](options.data)


if __name__ == "__main__":
    main()
