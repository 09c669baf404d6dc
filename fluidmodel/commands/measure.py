"""`measure`: the sea state of a clip."""

from dataclasses import asdict
from typing import Any

import torch

from fluidmodel.commands.schemas import MeasureConfig
from fluidmodel.commands.site import camera_of, region_of
from fluidmodel.core.errors import check_positive
from fluidmodel.core.frames import in_blocks
from fluidmodel.core.progress import progress
from fluidmodel.media.images import write_picture
from fluidmodel.media.netcdf import write_netcdf
from fluidmodel.media.reading import VideoReader
from fluidmodel.media.writing import write_video
from fluidmodel.report.run import Run
from fluidmodel.report.sea import SurfacePainter, number, summary_figure
from fluidmodel.seastate.calibration import Calibration
from fluidmodel.seastate.measure import sea_state
from fluidmodel.seastate.result import FLAGS, SeaState

OUTPUTS = (
    "summary.png",
    "sea_state.nc",
    "time_exposure.png",
    "variance.png",
    "region.png",
    "rectified*",
    "surface.mp4",
)
_SURFACE_FPS = 12


def _camera_facts(state: SeaState, calibration: Calibration | None) -> dict[str, Any]:
    if state.ground is None:
        return {}
    east, north = state.ground.corner.tolist()
    facts = {
        "camera": asdict(state.ground.view),
        "rectified": {"east": east, "north": north, "cell": state.ground.cell},
    }
    if calibration is None:
        return facts
    pairs = zip(calibration.control_points.names, calibration.residuals.tolist(), strict=True)
    return facts | {
        "residuals": [{"name": name, "column": column, "row": row, "unit": "pixel"} for name, (column, row) in pairs]
    }


def _write_pictures(state: SeaState, report: Run, surface_seconds: float) -> None:
    pictures = {"time_exposure": state.time_exposure, "variance": state.variance, "region": state.region[None].float()}
    pictures |= {f"rectified_{name}": state.ground_maps[name] for name in pictures if name in state.ground_maps}
    for name, picture in pictures.items():
        shown = (picture / (picture.max() + 1e-12)).sqrt() if name.endswith("variance") else picture
        write_picture(report.folder / f"{name}.png", shown.cpu(), torch.uint8)
    if state.rectified is not None and state.rectified_fps is not None:
        write_video(
            report.folder / "rectified.mp4",
            progress(in_blocks(state.rectified), "Writing the rectified video"),
            state.rectified_fps,
        )
    times = torch.arange(0, min(surface_seconds, state.seconds), 1 / _SURFACE_FPS)
    if state.surface is not None and len(times):
        paint = SurfacePainter(state.elevation(torch.linspace(0, state.seconds, 16), on_ground=True))
        blocks = (
            paint(state.elevation(part, on_ground=True)) for part in progress(times.split(8), "Drawing the surface")
        )
        write_video(report.folder / "surface.mp4", blocks, _SURFACE_FPS)


def _findings(state: SeaState, calibration: Calibration | None) -> list[str]:
    sentences = {
        "peak_period": "The peak period is {peak_period}, and the mean period {mean_period}.",
        "direction": "Waves come from {direction}"
        + ("" if state.ground else ", clockwise from the picture's top")
        + ", with a spread of {spread}.",
        "wavelength": "The peak's waves are {wavelength} long, and travel at {phase_speed}.",
        "median_depth": "The median depth is {median_depth}.",
        "current_east": "The median current is {current_east} to the east and {current_north} to the north.",
        "flow_speed": "Foam and marks move at a median {flow_speed}.",
        "white_water": "White water covers {white_water}.",
    }
    numbers = {name: number(state, name) for name in state.summary()["measured"]}
    lines = [sentence.format(**numbers) for name, sentence in sentences.items() if name in numbers]
    if state.peak_period is None:
        lines.insert(0, "Period: not measured.")
    scale = f" For other clips of this camera, height_scale={state.height_scale:.4g}." if state.height_scale else ""
    lines.append(f"Wave height: {number(state, 'wave_height')}.{scale}")
    if calibration is not None:
        worst, index = calibration.residuals.norm(dim=1).max(0)
        name = calibration.control_points.names[index]
        lines.append(
            f"The control points fit within {calibration.rms:.1f} px RMS. The worst, {name!r}, is off by {worst:.1f}."
        )
    return [*lines, *(f"Flag {flag}: {FLAGS[flag]}" for flag in state.flags)]


def run(config: MeasureConfig, report: Run, device: torch.device) -> list[str]:
    check_positive("surface_seconds", config.surface_seconds, or_zero=True)
    reader = VideoReader(config.video, start=config.start, seconds=config.seconds, fps=config.fps)
    camera, calibration = camera_of(config, reader.framing.size)
    region = region_of(config.region, reader.framing.size)
    known = {key: getattr(config, key) for key in ("metres_per_pixel", "light", "wave_height", "height_scale")}
    state = sea_state(reader, camera=camera, region=region, device=device, **known)

    summary, figure = state.summary(), summary_figure(state, calibration)
    report.metrics(summary | _camera_facts(state, calibration))
    for name, measured in summary["measured"].items():
        report.scalar(name, measured["value"])
    write_netcdf(report.folder / "sea_state.nc", state)
    write_picture(report.folder / "summary.png", figure, torch.uint8)
    report.picture("summary", figure)
    report.keep = True
    _write_pictures(state, report, config.surface_seconds)
    return _findings(state, calibration)
