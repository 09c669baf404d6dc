import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import encode
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from test_commands import in_scratch, metrics, run  # noqa: F401
from test_flow import grain, shifted
from torchvision.utils import flow_to_image

import fluidmodel as fm
from fluidmodel.report.flow import coloured


def frame(place):
    return (255 * shifted(grain(), place, 0)[0]).round().clamp(0, 255).byte().numpy()


def uniform(u, size=(64, 80)):
    return torch.tensor([u, 0.0]).view(2, 1, 1).expand(2, *size)


def folder_of(places, name="frame{}.png", first=8):
    Path("frames").mkdir()
    for number, place in enumerate(places, first):
        Image.fromarray(frame(place)).save(Path("frames") / name.format(number))


@pytest.fixture
def pair():
    Image.fromarray(frame(0)).save("a.png")
    Image.fromarray(frame(1.5)).convert("RGB").save("b, é.TIF")
    return "input=a.png", "second=b, é.TIF"


def test_a_flo_file_has_middleburys_layout_and_keeps_what_is_unknown():
    flow = torch.tensor([[[1, 2, torch.nan]], [[-1, 0.5, torch.nan]]])
    fm.write_flow("f.flo", flow)
    assert Path("f.flo").read_bytes() == struct.pack("<fii6f", 202021.25, 3, 1, 1, -1, 2, 0.5, 1e10, 1e10)
    assert torch.allclose(fm.read_flow("f.flo"), flow, equal_nan=True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"PIE", "not a .flo"),
        (b"\x89PNG" + bytes(30), "not a .flo"),
        (b"PIEH" + struct.pack("<ii", 2, 2) + bytes(31), "truncated"),
        (b"PIEH" + struct.pack("<ii", 2**30, 2**30) + bytes(32), "truncated"),
        (b"PIEH" + struct.pack("<ii", -2, -2) + bytes(32), "damaged"),
    ],
)
def test_a_malformed_flo_file_is_refused(content, message):
    Path("f.flo").write_bytes(content)
    with pytest.raises(fm.FluidModelError, match=message):
        fm.read_flow("f.flo")


def test_the_colours_are_torchvisions_and_do_not_depend_on_the_rest_of_the_picture():
    flow = torch.randn(2, 20, 30, generator=torch.Generator().manual_seed(0))
    speed = float(flow.norm(dim=0).max())
    assert (coloured(flow, speed).int() - flow_to_image(flow)).abs().float().quantile(0.99) <= 2
    assert torch.equal(coloured(flow[:, :3], speed), coloured(flow, speed)[:, :3])


def test_a_pair_gives_its_flow_pictures_and_errors(pair, capsys):
    truth = uniform(1.0).clone()
    truth[:, :20] = torch.nan
    fm.write_flow("truth.flo", truth)
    run("flow", *pair, "truth=truth.flo", "output_dir=out")
    assert fm.endpoint_error(fm.read_flow("out/flow.flo"), uniform(1.5)).mean() < 0.03
    found = metrics("out")
    assert found["endpoint_error"] == pytest.approx(0.5, abs=0.02)
    assert found["angular_error"] == pytest.approx(np.degrees(np.arctan(1.5)) - 45, abs=0.5)
    assert "endpoint error is 0." in capsys.readouterr().out
    assert Image.open("out/flow.png").size == Image.open("out/confidence.png").size == (80, 64)
    assert {"flow", "mean_flow", "confidence"} <= set(EventAccumulator("out/tensorboard").Reload().Tags()["images"])


def test_a_video_gives_a_flo_file_a_pair_and_videos_and_the_mean():
    encode(Path("clip.mkv"), [frame(0.5 * time) for time in range(12)], codec="ffv1", pix_fmt="gray", rate=5)
    run("flow", "input=clip.mkv", "prior=fluid", "solver.iterations=20", "device=cpu", "output_dir=out")
    files = sorted(Path("out/flow").iterdir())
    assert [file.name for file in files] == [f"{index:06d}.flo" for index in range(11)]
    expected = fm.video_flow(fm.open_video("clip.mkv"), prior="fluid", iterations=20)
    assert torch.equal(torch.stack([fm.read_flow(file) for file in files]), expected)
    assert torch.allclose(fm.read_flow("out/mean_flow.flo"), expected.mean(0), atol=1e-6)
    for name in ("flow", "confidence"):
        video = fm.read_video(f"out/{name}.mp4")
        assert (video.frames.shape, video.fps) == ((11, 3, 64, 80), 5)
    assert metrics("out")["mean_speed"] == pytest.approx(0.5, abs=0.02)

    run("flow", "input=clip.mkv", "width=40", "start=1", "save_flo=false", "preset=fast", "output_dir=small")
    assert (metrics("small")["pairs"], Path("small/flow").exists()) == (6, False)
    assert metrics("small")["mean_speed"] == pytest.approx(0.25, abs=0.02)


@pytest.mark.parametrize(
    ("truths", "scored"),
    [
        ({"a.flo": 1, "b.FLO": 2, "c.flo": -1}, ["frame8", "frame9", "frame10"]),
        ({"flow_09.flo": 2}, ["frame9"]),
        ({"t8.flo": 1, "t9.flo": 2, "t10.flo": -1, "t11.flo": 7}, ["frame8", "frame9", "frame10"]),
    ],
)
def test_a_folders_truth_goes_in_order_or_by_number(truths, scored):
    folder_of([0, 1, 3, 2])
    for name, u in truths.items():
        fm.write_flow(f"frames/{name}", uniform(float(u)))
    run("flow", "input=frames", "truth=frames", "preset=fast", "output_dir=out")
    assert list(metrics("out")["errors"]) == scored
    assert metrics("out")["endpoint_error"] < 0.05
    assert {file.name for file in Path("out/flow").iterdir()} == {"frame8.flo", "frame9.flo", "frame10.flo"}


@pytest.mark.parametrize("source", ["frames", "clip.mkv"])
def test_a_part_keeps_the_names_and_the_truth_of_the_whole(source):
    places = [0, 0, 1, 3, 6]
    folder_of(places, "{:06d}.png", first=0)
    encode(Path("clip.mkv"), [frame(place) for place in places], codec="ffv1", pix_fmt="gray", rate=10)
    for index in (0, 1):
        fm.write_flow(f"early/{index}.flo", uniform(float(index)))
    for index in range(4):
        fm.write_flow(f"all/{index + 1}.flo", uniform(float(index)))
    options = f"input={source}", "preset=fast", "fps=10"
    run("flow", *options, "start=0.1", "seconds=0.24", "truth=all", "output_dir=out")
    assert list(metrics("out")["errors"]) == ["000001", "000002"]
    assert metrics("out")["endpoint_error"] < 0.1
    with pytest.raises(SystemExit, match="belongs to a pair that is read"):
        run("flow", *options, "start=0.2", "truth=early")
    with pytest.raises(SystemExit, match="Leave out fps="):
        run("flow", "input=clip.mkv", "fps=5", "truth=all")


def test_the_colours_scale_waits_for_motion():
    folder_of([0] * 10 + [2, 4])
    run("flow", "input=frames", "preset=fast", "output_dir=out")
    assert (metrics("out")["pairs"], metrics("out")["top_speed"]) == (11, pytest.approx(2, abs=0.1))


def test_blank_frames_give_zero_flow_and_no_confidence():
    Image.new("L", (40, 30), 90).save("a.png")
    run("flow", "input=a.png", "second=a.png", "output_dir=out")
    assert not fm.read_flow("out/flow.flo").any()
    assert metrics("out")["mean_confidence"] == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["input=a.png"], "one frame, and flow needs two"),
        (["input=frames"], "two frames or more"),
        (["input=a.png", "second=small.png"], "frames of one size"),
        (["input=a.png", "second=small.png", "width=20"], "frames of one size"),
        (["input=a.png", "second=frames"], "pair of two images"),
        (["input=a.png", "second=a.png", "prior=natural"], "for pictures, not for flow"),
        (["input=a.png", "second=a.png", "truth=a.png"], "not a .flo file"),
        (["input=a.png", "second=a.png", "truth=small.flo"], "is 30 × 20, but the frames are 80 × 64"),
        (["input=a.png", "second=a.png", "truth=frames"], "holds no .flo files"),
        (["input=a.png", "second=a.png", "solver.spatial=second"], "spatial must be one of"),
        (["input=a.png", "second=a.png", "solver.wieght=2"], "Did you mean 'solver.weight'"),
        (["input=frames", "start=1"], "State it with fps="),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(pair, arguments, message):
    folder_of([0])
    Image.new("L", (30, 20)).save("small.png")
    fm.write_flow("small.flo", uniform(1.0, (20, 30)))
    with pytest.raises(SystemExit, match=message):
        run("flow", *arguments, "output_dir=out")
    assert not Path("out").exists()


def test_flo_files_that_would_fill_the_disk_are_refused_at_once(monkeypatch):
    folder_of([0, 1, 2])
    usage = shutil.disk_usage(".")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=50_000))
    with pytest.raises(SystemExit, match="save_flo=false"):
        run("flow", "input=frames")


@pytest.mark.parametrize("data", ["synthetic:fluid", "fields"])
@pytest.mark.parametrize("method", ["experiment=roth_black", "method=solver"])
def test_train_prior_learns_from_flow_and_reports_its_statistics(data, method, pair):
    for index, clip in enumerate(fm.synthetic_flows("fluid", 3, width=48, height=48)):
        fm.write_flow(f"fields/{index}.flo", clip.flow[0])
    small = "fields=2", "method.steps=2", "method.batch=2", "method.crop=24", "prior.n_filters=4", "prior.size=3"
    run("train_prior", method, f"data={data}", *small, "output_dir=trained")
    assert set(metrics("trained")["student_t"]) == {"u", "v", "du/dx", "du/dy", "dv/dx", "dv/dy"}
    assert {"statistics.png", "filters.png", "samples.png"} < {file.name for file in Path("trained/pictures").iterdir()}
    run("flow", *pair, "prior=trained/prior.pt", "output_dir=out")
    assert metrics("out")["mean_speed"] == pytest.approx(1.5, abs=0.1)


def test_train_prior_refuses_flow_beside_pictures(pair):
    with pytest.raises(SystemExit, match="both flow fields and pictures"):
        run("train_prior", "data=[a.png,synthetic:rigid]")
    with pytest.raises(SystemExit, match="data= holds none"):
        run("train_prior", "experiment=fluid", "data=a.png")


@pytest.mark.parametrize(("experiment", "channels"), [("foe", 1), ("roth_black", 2)])
def test_a_folder_of_images_and_flow_trains_the_kind_of_prior_that_is_asked_for(experiment, channels):
    folder_of([0, 1])
    fm.write_flow("frames/a.flo", torch.from_numpy(np.stack([grain(), grain(seed=1)])))
    run("train_prior", f"experiment={experiment}", "data=frames", "method.steps=1", "method.batch=2", "output_dir=out")
    assert fm.load("out/prior.pt").channels == channels
