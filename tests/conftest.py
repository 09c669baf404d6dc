import gc
import sys

import av
import numpy as np
import pytest
import torch

import fluidmodel as fm
from fluidmodel.core.devices import resolve_device
from fluidmodel.surface import detail, examples

STAND_IN = "stand_in" in sys.modules
needs_gpu = pytest.mark.skipif(not (torch.cuda.is_available() or STAND_IN), reason="no CUDA GPU")
examples.CROP = 32  # a third of the work; and the pictures here are then larger than a crop, as real ones are
del detail._SETTINGS[4:]  # the first four take every branch of the search
gc.set_threshold(50_000)  # at the default, collecting takes a good part of the suite's time


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Each group runs in one process, so that its fixtures are made once. The longest start first."""

    def group(item):
        return "model" if "model" in item.fixturenames else item.path.stem

    items.sort(key=lambda item: group(item) not in ("model", "test_workers"))
    for item in items:
        item.add_marker(pytest.mark.xdist_group(group(item)))


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request):
    return resolve_device(request.param)


@pytest.fixture(scope="session")
def sea():
    return fm.synthetic_sea(48, fps=5, width=64, height=48, peak_period=6.0, seed=1)


def encode(path, pictures, *, codec="libx264", pix_fmt="yuv420p", rate=25, stamps=None, prepare=None, **options):
    """Write (T, H, W[, 3]) arrays with av alone, so that reading is not tested against our own writer."""
    container_options = options.pop("container", {})
    with av.open(str(path.absolute()), "w", options=container_options) as container:
        stream = container.add_stream(codec, rate, options)
        context = stream.codec_context
        (context.height, context.width), context.pix_fmt = pictures[0].shape[:2], pix_fmt
        context.bit_rate = 4_000_000
        if prepare:
            prepare(stream)
        for index, picture in enumerate(pictures):
            layout = {2: ("gray", "gray16le"), 3: ("rgb24", "rgb48le")}[picture.ndim][picture.dtype == np.uint16]
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), layout)
            frame.pts = index if stamps is None else stamps[index]
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


@pytest.fixture(scope="session")
def model(sea):
    """Trained on the first 180 frames, just long enough to beat simple forecasts."""
    return fm.SurfaceModel(steps=240).fit(sea.frames[:180], fps=sea.fps)


def scene(height=64, width=80, channels=1, seed=0):
    """Overlapping discs, each shaded and some striped: edges and texture, as in a photograph."""
    generator = np.random.default_rng(seed)
    picture, (down, across) = np.full((channels, height, width), 0.5), np.indices((height, width))
    for _ in range(height * width // 200):
        y, x, radius, turn = generator.uniform([0, 0, 5, 0], [height, width, 20, np.pi])
        along = (down - y) * np.sin(turn) + (across - x) * np.cos(turn)
        colour = generator.uniform(0.25, 0.75) + generator.uniform(-0.08, 0.08, (channels, 1, 1))
        shade = colour + 0.003 * along + 0.08 * (radius > 16) * np.sin(along)
        picture += (shade - picture) * np.clip(radius - np.hypot(down - y, across - x), 0, 1)
    return torch.from_numpy(picture).float()


def noisy(pictures, sigma, seed=0):
    return pictures + sigma / 255 * torch.randn(pictures.shape, generator=torch.Generator().manual_seed(seed))


def psnr(one, other):
    return float(-10 * (one.cpu() - other).square().mean().log10())
