"""Pictures of flow, and of its statistics."""

from functools import cache

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor
from torch.nn.functional import avg_pool2d

from fluidmodel.core.frames import luma
from fluidmodel.core.pyramids import pixel_grid
from fluidmodel.flow.statistics import NAMES, FlowSample, StudentT
from fluidmodel.report.figures import render

_RADIUS = 255  # of the colour wheel's table
# Where the pure colours lie on the wheel of Baker et al. (2011), clockwise from the right.
_HUES = {0: (1, 0, 0), 15: (1, 1, 0), 21: (0, 1, 0), 25: (0, 1, 1), 36: (0, 0, 1), 49: (1, 0, 1), 55: (1, 0, 0)}
_ARROWS = 32  # along the longer side
_LEAST_CONFIDENCE = 0.1
_BINS = 81


@cache
def _wheel() -> Tensor:
    """The colour of each flow of a grid, (3, N). torchvision has these colours, but takes 2 s to import."""
    u, v = (pixel_grid(2 * _RADIUS + 1, 2 * _RADIUS + 1) / _RADIUS - 1).flatten(1).numpy()
    place = np.arctan2(v, u) % (2 * np.pi) / (2 * np.pi) * (max(_HUES) - 1)
    hues = np.stack([np.interp(place, list(_HUES), channel) for channel in zip(*_HUES.values(), strict=True)])
    return torch.from_numpy(255 * (1 - np.hypot(u, v).clip(max=1) * (1 - hues))).to(torch.uint8)


def top_speed(flow: Tensor) -> float:
    """A speed that few pixels of (..., 2, H, W) pass."""
    speeds = torch.hypot(*flow.unbind(-3)).flatten()
    return max(0.1, float(speeds[:: 1 + len(speeds) // 100_003].quantile(0.99)))


def coloured(flow: Tensor, speed: float) -> Tensor:
    """(..., 2, H, W) in Middlebury's colours, as uint8: hue is direction, and `speed` or more is fully saturated."""
    u, v = flow.cpu().unbind(-3)
    scale = _RADIUS / torch.hypot(u, v).clamp_min_(speed)
    column, row = ((part * scale).add_(_RADIUS + 0.5).int() for part in (u, v))
    return _wheel().index_select(1, (row * (2 * _RADIUS + 1) + column).flatten()).view(3, *u.shape).movedim(0, -3)


def arrows(scene: Tensor, flow: Tensor, confidence: Tensor) -> Tensor:
    """A flow (2, H, W) over a float picture, where the confidence (H, W) allows."""
    height, width = confidence.shape
    step = min(height, width, -(-max(height, width) // _ARROWS))
    x, y, u, v, trust = avg_pool2d(torch.cat([pixel_grid(height, width), flow, confidence[None]]), step).flatten(1)
    shown, speed = trust >= _LEAST_CONFIDENCE, float(f"{top_speed(flow):.1g}")
    figure = Figure(figsize=(10, 0.8 + min(12.0, 9.4 * height / width)), layout="constrained")
    axes = figure.subplots()
    axes.imshow(luma(scene)[0].numpy(), cmap="gray")
    if shown.any():
        parts = (part[shown].numpy() for part in (x, y, u, v))
        drawn = axes.quiver(
            *parts, angles="xy", scale_units="xy", scale=speed / step, color="#ffb000", edgecolor="k", linewidth=0.4
        )
        axes.quiverkey(drawn, 0.9, 1.02, speed, f"{speed:g} px a frame", labelpos="W")
    axes.set_title("Mean flow" if shown.any() else "No flow could be measured", loc="left")
    return render(figure)


def statistics_plots(sample: FlowSample, fits: dict[str, StudentT]) -> Tensor:
    """Log histograms, with the fits."""
    figure = Figure(figsize=(14, 6.4), layout="constrained")
    for axes, name, values in zip(figure.subplots(2, 4).flat, NAMES, sample.values, strict=True):
        least, most = values.quantile(values.new_tensor([0, 1] if name == "direction" else [0.001, 0.999])).tolist()
        edges = torch.linspace(least - 1e-3, most + 1e-3, _BINS + 1)
        density = torch.histogram(values, edges).hist / (len(values) * edges.diff())
        axes.stairs(density.numpy(), edges.numpy(), baseline=None, label="data")
        if fit := fits.get(name):
            fine = torch.linspace(edges[0], edges[-1], 50 * _BINS)
            curve = fit.density(fine).view(_BINS, -1).mean(1)  # over each bin, since the peak may be narrower
            axes.plot(fine[25::50].numpy(), curve.numpy(), label=f"Student-t, ν = {fit.degrees:.2g}")
            axes.legend(fontsize="small")
        unit = "degrees from the right, clockwise" if name == "direction" else "" if "/" in name else "px a frame"
        axes.set(title=name, xlabel=unit, yscale="log")
        axes.set_ylim(bottom=float(density[density > 0].min()) / 3)
    return render(figure)
