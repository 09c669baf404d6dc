"""The seeded seas that `sea_state` is scored on. Seeds from 1000 up are for tuning, and 0 to 29 for the score."""

from itertools import islice, pairwise

import av
import numpy as np

import fluidmodel as fm

SECONDS = 300


def drawn(seed):
    """The options of `synthetic_sea`. Even seeds are seen from above, and odd ones from a tower."""
    uniform = np.random.default_rng(seed).uniform
    speed, towards = uniform(0, 0.8), uniform(0, 2 * np.pi)
    tower = fm.Camera(
        height=uniform(20, 60), tilt=uniform(15, 35), heading=uniform(0, 360), field_of_view=uniform(40, 70)
    )
    return {
        "camera": [fm.PlanView(), fm.Camera(), fm.PlanView(uniform(0.8, 3)), tower][seed % 4],
        "peak_period": uniform(4, 14),
        "direction": uniform(0, 360),
        "spread": uniform(12, 30),
        "depth": float(np.exp(uniform(np.log(3), np.log(25)))),
        "current": (speed * np.sin(towards), speed * np.cos(towards)),
        "noise": uniform(1.5, 4),
        "fps": [2, 4, 5][seed % 3],
        "seed": seed,
        "gray": True,
    }


def compress(path, frames, fps):
    """(H, W) or (H, W, 3) arrays as H.264 at the encoder's usual quality, with a key frame every 10 s."""
    with av.open(str(path.with_suffix(".part")), "w", "mp4") as container:
        stream = container.add_stream("libx264", fps, {"crf": "23", "preset": "veryfast", "g": str(10 * fps)})
        for index, frame in enumerate(frames):
            if index == 0:
                stream.codec_context.height, stream.codec_context.width = frame.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "gray" if frame.ndim == 2 else "rgb24")))
        container.mux(stream.encode())
    path.with_suffix(".part").rename(path)


def filmed(seed, folder):
    """The sea's video, rendered once and kept in `folder`, and its truth."""
    options, path = drawn(seed), folder / f"sea{seed}.mp4"
    if not path.exists():
        compress(path, fm.synthetic_sea(SECONDS, **options).frames[:, 0].numpy(), options["fps"])
    return path, fm.synthetic_sea(1, **options).truth


def blended(path, count, **options):
    """`count` frames at 30 a second. They are rendered at 3 a second and blended, or it would take an hour."""

    def keys():
        for first in range(0, count // 10 + 2, 320):
            sea = fm.synthetic_sea(min(320, count // 10 + 2 - first) / 3, start=first / 3, fps=3, **options)
            yield from sea.frames.permute(0, 2, 3, 1).squeeze(3).contiguous()

    if not path.exists():
        blends = (one.float().lerp(other.float(), step / 10) for one, other in pairwise(keys()) for step in range(10))
        compress(path, (blend.round().byte().numpy() for blend in islice(blends, count)), 30)
    return path


def long_video(folder):
    """Ten minutes of 640 × 360."""
    return blended(folder / "long.mp4", 18_000, width=640, gray=True, depth=10, peak_period=6)
