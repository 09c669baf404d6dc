"""A sea state in words, in one figure, and as a moving surface."""

import math
import textwrap
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from fluidmodel.core.pyramids import resized
from fluidmodel.report.figures import render
from fluidmodel.seastate.calibration import Calibration
from fluidmodel.seastate.result import FLAGS, UNITS, SeaState

_SHOWN_UNITS = {"degree": "°", "m s-1": " m/s", "1": "", "pixel": " px"}
_ARROWS = 16  # along the longer side
_WIDTH, _PITCH = 640, math.radians(32)  # of the rendered surface
_STEEPNESS = 0.22  # the RMS slope that it is drawn with


def number(state: SeaState, name: str) -> str:
    """With its uncertainty and unit, to the digits that the uncertainty leaves."""
    value, doubt, unit = getattr(state, name), state.uncertainty.get(name), UNITS[name]
    if value is None or doubt is None:
        return "not measured"
    if name == "white_water":
        value, doubt, unit = 100 * value, 100 * doubt, "%"
    digits = max(0, -math.floor(math.log10(doubt / 2))) if doubt else 2
    shown = f"{value:z.{digits}f}" + f" ± {doubt:.{digits}f}" * bool(doubt)
    return shown + _SHOWN_UNITS.get(unit, f" {unit}")


def _table(axes: Any, state: SeaState) -> None:
    rows = [f"{name.replace('_', ' '):17}{number(state, name)}" for name in UNITS]
    notes = [line for flag in state.flags for line in textwrap.wrap(f"{flag}: {FLAGS[flag]}", 48)]
    axes.text(0, 1, "\n".join([*rows, "", *(notes or ["No flags."])]), va="top", family="monospace", fontsize=9.5)
    axes.set_title(f"{state.seconds:.0f} s of footage, with 90% intervals", loc="left")
    axes.axis("off")


def _scene(axes: Any, state: SeaState, calibration: Calibration | None) -> None:
    height, width = state.region.shape
    axes.imshow(state.time_exposure[0].cpu().numpy(), cmap="gray", vmin=0, vmax=1)
    axes.contour(np.pad(state.region.cpu(), 1), [0.5], colors="#00c8ff", linewidths=1, extent=(-1, width, -1, height))
    if state.travel_direction is not None:
        row, column = state.region.nonzero().float().mean(0).tolist()
        turn, reach = math.radians(state.travel_direction), min(height, width) / 8
        step = np.array([math.sin(turn), -math.cos(turn)]) * reach
        axes.annotate(
            "",
            np.add((column, row), step),
            np.subtract((column, row), step),
            arrowprops={"color": "#ffb000", "width": 2},
        )
    if calibration is not None:
        axes.plot(*calibration.control_points.pixels.T.numpy(), "+", color="#ff4060")
    axes.set(title="Time exposure, water and travel", xlim=(-0.5, width - 0.5), ylim=(height - 0.5, -0.5))


def _spectrum(axes: Any, state: SeaState) -> None:
    axes.set(title="Spectra, each over its area", xlabel="Hz", ylabel="per Hz")
    if state.brightness is not None:
        frequencies, power = (part.cpu() for part in state.brightness)
        axes.plot(frequencies, power / (power.sum() * frequencies[0] + 1e-20), color="0.6", lw=0.8, label="brightness")
    if state.frequencies is not None and state.spectrum is not None and state.apparent_period is not None:
        frequencies, density, doubt = (
            part.cpu() for part in (state.frequencies, state.spectrum, state.uncertainty["spectrum"])
        )
        axes.fill_between(frequencies, (density - doubt).clamp_min(0), density + doubt, alpha=0.25, lw=0)
        axes.plot(frequencies, density, label="elevation")
        axes.axvline(1 / state.apparent_period, color="#ffb000", label="peak")
        axes.set_xlim(0, 4 / state.apparent_period)
    if axes.lines:
        axes.legend(fontsize="small")


def _directions(axes: Any, state: SeaState) -> None:
    axes.set(theta_zero_location="N", theta_direction=-1)
    axes.set_title("Waves come from" + ("" if state.ground else " (0° is up)") + "; radius in Hz")
    if state.directional_spectrum is None or state.frequencies is None or state.directions is None:
        return
    axes.grid(False)
    density = state.directional_spectrum.sqrt().cpu().numpy()
    axes.pcolormesh(
        state.directions.deg2rad().tolist(), state.frequencies.tolist(), density, cmap="Blues", shading="nearest"
    )
    axes.set_ylim(0, 2.5 / (state.apparent_period or 1))
    axes.set_yticks(axes.get_yticks()[1:-1:2])
    axes.grid(alpha=0.4)


def _map(axes: Any, state: SeaState, key: str, title: str, *, doubt: bool = False) -> None:
    assert state.ground is not None
    points, half = state.ground.points, state.ground.cell / 2
    (left, top), (right, bottom) = points[0, 0].tolist(), points[-1, -1].tolist()
    extent = left - half, right + half, bottom - half, top + half
    axes.imshow(state.ground_maps["time_exposure"][0].cpu().numpy(), cmap="gray", vmin=0, vmax=1, extent=extent)
    axes.set(title=title if key in state.ground_maps else f"{title}: not measured", xlabel="m east", ylabel="m north")
    if key not in state.ground_maps:
        return
    values = state.ground_maps[key].cpu().chunk(2)[doubt]
    size = values.norm(dim=0)
    top_value = 1.05 * float(size.nanquantile(0.99)) + 0.01
    image = axes.imshow(
        size.numpy(),
        cmap="magma" if doubt else "viridis_r" if key == "depth" else "viridis",
        vmin=0,
        vmax=top_value,
        extent=extent,
    )
    axes.figure.colorbar(image, shrink=0.8)
    if len(values) == 2:
        step = min(*size.shape, 1 + max(size.shape) // _ARROWS)
        arrows = torch.cat([points.movedim(2, 0), values.double()])[:, step // 2 :: step, step // 2 :: step]
        axes.quiver(
            *arrows.numpy(),
            angles="xy",
            scale_units="xy",
            scale=top_value / (2 * half * step),
            color="w",
            edgecolor="k",
            lw=0.4,
        )


def summary_figure(state: SeaState, calibration: Calibration | None = None) -> Tensor:
    rows = 2 if state.ground else 1
    figure = Figure(figsize=(19, 4.7 * rows), layout="constrained")
    _table(figure.add_subplot(rows, 4, 1), state)
    _scene(figure.add_subplot(rows, 4, 2), state, calibration)
    _spectrum(figure.add_subplot(rows, 4, 3), state)
    _directions(figure.add_subplot(rows, 4, 4, projection="polar"), state)
    if state.ground:
        _map(figure.add_subplot(rows, 4, 5), state, "depth", "Depth (m)")
        _map(figure.add_subplot(rows, 4, 6), state, "depth", "Its uncertainty (m)", doubt=True)
        _map(figure.add_subplot(rows, 4, 7), state, "current", "Current by the waves (m/s)")
        _map(figure.add_subplot(rows, 4, 8), state, "flow", "Flow of foam and marks (m/s)")
    return render(figure)


class SurfacePainter:
    """Draws (T, h, w) heights in relief, from the south and above. The first that it sees set the vertical scale."""

    def __init__(self, sample: Tensor) -> None:
        height, width = sample.shape[1:]
        zoom = _WIDTH / max(width, height * math.sin(_PITCH) * 4 / 3)
        self.size = max(2, round(height * zoom)), max(2, round(width * zoom))
        slope = torch.hypot(*torch.gradient(sample, dim=(1, 2))).square().nanmean().sqrt()
        self.reach = 3 * float(sample.square().nanmean().sqrt())
        self.gain = min(_STEEPNESS * zoom / float(slope), _WIDTH / 16 / self.reach)  # pixels a unit of height

    def __call__(self, heights: Tensor) -> Tensor:
        """(T, 3, H, W). Each column shows, at each height of the picture, the nearest ground that reaches it."""
        wet = resized(heights[:1, None].isfinite().float(), self.size)[0, 0].flip(0) > 0.99
        heights = resized(heights[:, None].nan_to_num(), self.size)[:, 0].flip(1)
        north, east = torch.gradient(heights * self.gain, dim=(1, 2))
        light = ((0.6 + 0.45 * east + 0.65 * north) / (1 + east.square() + north.square()).sqrt()).clamp(0, 1)
        deep, crest = heights.new_tensor([[0.05, 0.25, 0.5], [0.55, 0.9, 0.95]])[..., None, None]
        colours = (deep + (crest - deep) * (0.5 + heights[:, None] / (2 * self.reach)).clamp(0, 1)) * (
            0.25 + 1.05 * light[:, None]
        )
        margin, rows = 1.5 * self.reach * self.gain, torch.arange(self.size[0], device=heights.device)[:, None]
        raised = (margin + rows * math.sin(_PITCH) + heights * self.gain * math.cos(_PITCH)).where(wet, -1)
        levels = torch.arange(round(2 * margin + len(rows) * math.sin(_PITCH)), 0, -1, device=heights.device).float()
        reached = raised.mT.contiguous().cummax(2).values
        nearest = torch.searchsorted(reached, levels.expand(*reached.shape[:2], -1).contiguous()).mT
        seen = nearest.clamp_max(len(rows) - 1)
        shown = (nearest < len(rows)) & (raised.gather(1, seen) < levels[:, None] + 3)
        return colours.gather(2, seen[:, None].expand(-1, 3, -1, -1)).where(shown[:, None], 0.08).clamp(0, 1)
