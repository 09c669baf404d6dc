from pathlib import Path

import numpy as np
import pytest
import torch
import wavespectra
import xarray
from conftest import encode
from PIL import Image
from test_calibration import saved, surveyed
from test_commands import in_scratch, metrics, run  # noqa: F401

import fluidmodel as fm

CAMERA = fm.Camera(height=25, tilt=28, heading=130, position=(415250.0, 4568600.0))


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    camera, options = fm.Camera(25, 28, 130), {"peak_period": 5.0, "direction": 100, "depth": 5.0, "wave_height": 0.8}
    sea = fm.synthetic_sea(110, camera=camera, width=96, height=64, fps=2, gray=True, **options)
    return encode(tmp_path_factory.mktemp("clip") / "sea.mp4", sea.frames[:, 0].numpy(), rate=2, crf="20")


def test_control_points_and_a_gauge_give_every_output(clip, capsys):
    saved(Path("maré.csv"), surveyed(CAMERA, size=(96, 64)), "Col;Row;East;North;Z", ";", ",")
    run("measure", f"video={clip}", "control_points=maré.csv", "wave_height=0.8", "surface_seconds=1", "output_dir=out")
    found = metrics("out")
    period = found["measured"]["peak_period"]
    assert (period["unit"], found["flags"], len(found["residuals"])) == ("s", [], 7)
    assert period["value"] == pytest.approx(5, rel=0.06)
    assert found["camera"]["heading"] == pytest.approx(130, abs=0.2)
    assert f"peak period is {period['value']:.1f}" in capsys.readouterr().out

    with xarray.open_dataset("out/sea_state.nc") as data:
        assert data.depth.standard_name == "sea_floor_depth_below_sea_surface"
        assert float(data.depth.sel(x=415290, y=4568565, method="nearest")) == pytest.approx(5, rel=0.08)
        assert float(data.peak_period) == period["value"]
        assert all("units" in variable.attrs for variable in data.variables.values())
        shape = data.depth.shape
    spectra = wavespectra.read_netcdf("out/sea_state.nc").spec
    assert float(spectra.hs(tail=False)) == pytest.approx(0.8, rel=0.01)
    assert float(spectra.dm()) == pytest.approx(100, abs=8)
    assert float(spectra.tm01()) == pytest.approx(found["measured"]["mean_period"]["value"], rel=0.01)

    rectified, surface = fm.read_video("out/rectified.mp4"), fm.read_video("out/surface.mp4").frames.float()
    assert rectified.frames.shape[::2] == (220, shape[0] + shape[0] % 2)
    assert (surface[-1] - surface[0]).abs().mean() > 2
    exposure = torch.from_numpy(np.array(Image.open("out/time_exposure.png")))
    assert (exposure - fm.read_video(clip, gray=True).frames[:, 0].float().mean(0)).abs().max() < 3
    assert Image.open("out/summary.png").size == (1900, 940)


def test_without_a_scale_there_is_no_wave_spectrum_to_misread(clip, capsys):
    run("measure", f"video={clip}", "region=[8,4,80,50]", "output_dir=out")
    assert "Wave height: not measured" in capsys.readouterr().out
    assert np.array(Image.open("out/region.png")).astype(bool).sum() == 80 * 50
    assert {"wave_height", "depth", "wavelength"} <= metrics("out")["not_measured"].keys()
    with xarray.open_dataset("out/sea_state.nc") as data:
        assert "efth" not in data
        assert "standard_name" not in data.direction.attrs
    spectra = wavespectra.read_netcdf("out/sea_state.nc", specname="relative_spectrum").spec
    assert float(spectra.tp()) == pytest.approx(5, rel=0.12)


def test_a_still_video_ends_with_flags(capsys):
    encode(Path("still.mp4"), np.full((40, 32, 48), 90, np.uint8), rate=2)
    Image.new("L", (48, 32), 255).save("water.png")
    run("measure", "video=still.mp4", "metres_per_pixel=2", "region=water.png", "output_dir=out")
    assert "Flag no_waves" in capsys.readouterr().out
    with xarray.open_dataset("out/sea_state.nc") as data:
        assert "peak_period" not in data
        assert "no_waves" in data.quality_flags


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        (["camera.height=20", "camera.tilt=10"], "needs camera.heading= and camera.field_of_view="),
        (["control_points=none.csv"], "none.csv does not exist"),
        (["water_level=1"], "goes with control_points"),
        (["region=[0,0,500,10]"], "within the 96 × 64"),
        (["region=[8,4,0,10]"], "region must be"),
    ],
)
def test_bad_keys_are_refused_and_leave_nothing(clip, keys, cause):
    with pytest.raises(SystemExit, match=cause):
        run("measure", f"video={clip}", *keys, "output_dir=out")
    assert not Path("out").exists()
