import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from conftest import encode
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import fluidmodel as fm
from fluidmodel.commands.cli import COMMANDS, main
from fluidmodel.commands.schemas import PRESETS

ROOT = Path(__file__).parents[1]
QUICK = ("surface.steps=0", "surface.detail=false", "simulation_seconds=1")


def run(*arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["fluidmodel", *map(str, arguments)])
        # Hydra would compose each config a second time, only to look for a hydra.mode that none sets.
        patch.setattr("hydra._internal.hydra.Hydra.get_mode", lambda *_, **__: None)
        main()


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def clip(sea, tmp_path_factory):
    return encode(tmp_path_factory.mktemp("clip") / "sea.mp4", sea.frames.permute(0, 2, 3, 1).numpy(), rate=5)


@pytest.fixture(scope="module")
def trained(clip, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    run("train", f"video={clip}", "crop=[8,4,50,42]", "width=25", "surface.steps=40", f"output_dir={folder}")
    return folder


def metrics(folder):
    return json.loads((Path(folder) / "metrics.json").read_text())


def test_train_leaves_a_model_a_video_a_verdict_and_a_report(trained):
    assert fm.load(trained / "model.pt").sample(2).shape == (2, 3, 21, 25)
    assert fm.read_video(trained / "simulation.mp4").frames.shape == (50, 3, 22, 26)
    assert yaml.safe_load((trained / "config.yaml").read_text())["width"] == 25
    found = metrics(trained)
    assert (found["frames"], found["held_out_frames"]) == (204, 36)
    assert found["views"][0]["forecast"]["error"][0] < found["views"][0]["forecast"]["repeat_error"][0]
    events = EventAccumulator(str(trained / "tensorboard")).Reload()
    assert {"spectrum", "components", "embedding", "forecast", "time_stacks"} < set(events.Tags()["images"])
    assert {"loss/training", "loss/validation"} < set(events.Tags()["scalars"])
    assert events.Images("real_and_simulated")[0].encoded_image_string.startswith(b"GIF")


def test_train_resumes_with_a_larger_budget(clip, trained):
    same = (f"video={clip}", "crop=[8,4,50,42]", "width=25", f"resume={trained}/model.pt")
    run("train", *same, "surface.steps=48", "surface.detail=false", "output_dir=more")
    assert [event.step for event in EventAccumulator("more/tensorboard").Reload().Scalars("loss/validation")] == [36]


def test_the_published_setting_sweeps_over_both_reducers():
    run("train", "-m", "experiment=amorim", "reducer=pca,diffusion", "width=32", "seconds=16", "output_dir=sweep")
    first, second = (yaml.safe_load(Path(f"sweep/{job}/config.yaml").read_text())["reducer"] for job in (0, 1))
    assert (first["solver"], second["epsilon"], second["t"]) == ("randomized", "max", 2)
    model = fm.load("sweep/1/model.pt")
    assert (model.sample(1).shape[1], model.sample_state(1).shape[1]) == (1, 3)


def test_a_cut_is_named_and_the_longest_shot_used(sea, capsys):
    frames = torch.cat([sea.frames[:50].flip(2), sea.frames[50:]]).permute(0, 2, 3, 1).numpy()
    run("train", f"video={encode(Path('cut.mp4'), frames, rate=5)}", *QUICK, "output_dir=out")
    assert "Scene cut at 10.00 s. Using the longest shot, 10.00 to 48.00 s." in capsys.readouterr().out
    assert metrics("out")["frames"] + metrics("out")["held_out_frames"] == 190


def test_two_cameras_train_and_track_when_one_ends_early(clip):
    side = fm.synthetic_sea(48, fps=10, width=40, height=30, peak_period=6.0, seed=1, camera="side")
    fm.write_video("b, side.mp4", side, 10)
    fm.write_video("short.mp4", side.frames[:20], 10)
    run("train", f"video=[{clip},b, side.mp4]", *QUICK, "output_dir=out")
    run("track", "model=out/model.pt", f"video=[{clip},short.mp4]", "seconds=4", "output_dir=tracked")
    with open("tracked/track.csv") as file:
        assert [int(row["seen_values"]) for row in csv.DictReader(file)] == [3 * (3072 + 1200)] * 10 + [3 * 3072] * 10
    assert fm.read_video("tracked/track_2.mp4").frames.shape == (20, 3, 30, 40)


def test_frames_after_a_gap_meet_their_own_view_and_mask(clip, sea):
    stamps = [*range(5), *range(11, 20)]
    encode(Path("gap.mkv"), sea.frames[stamps].permute(0, 2, 3, 1).numpy(), rate=5, stamps=stamps)
    mask = np.zeros((20, 48, 64), np.uint8)
    mask[11:, :24] = 255
    encode(Path("mask.mkv"), mask, rate=5, codec="ffv1")
    encode(Path("short.mkv"), mask[:9], rate=5, codec="ffv1")
    fm.SurfaceModel(detail=False, steps=0).fit([sea, sea]).save("two.pt")
    common = ("track", "model=two.pt", f"video=[gap.mkv,{clip}]", "seconds=4", "output_dir=out")
    with pytest.raises(SystemExit, match="ends before"):
        run(*common, "mask=[short.mkv,null]")
    run(*common, "mask=[mask.mkv,null]")
    seen = np.genfromtxt("out/track.csv", delimiter=",", names=True)["seen_values"] / (3 * 48 * 64)
    assert seen.tolist() == [2] * 5 + [1] * 6 + [1.5] * 9


def test_footage_that_may_be_cropped_already_is_refused(clip, sea):
    run("train", f"video={clip}", "crop=[0,0,32,24]", *QUICK, "output_dir=out")
    fm.write_video("half.mp4", sea.frames[:9, :, ::2, ::2], 5)
    with pytest.raises(SystemExit, match="crop already"):
        run("track", "model=out/model.pt", "video=half.mp4")


def test_runs_in_the_same_second_get_their_own_folders(trained):
    run("simulate", f"model={trained}/model.pt", "seconds=2", "seed=0,1,0", "--multirun")
    videos = [fm.read_video(folder / "simulation.mp4").frames for folder in sorted(Path("outputs").iterdir())]
    assert [torch.equal(video, videos[0]) for video in videos] == [True, False, True]


@pytest.mark.parametrize("paint", [255, 1, (0, 0, 0, 255)], ids=["white", "ones", "black on a clear layer"])
def test_track_converts_size_and_rate_and_reads_a_mask(trained, sea, paint):
    video = fm.synthetic_sea(4, fps=10, width=128, height=96, peak_period=6.0, seed=1)
    stamps = [*range(16), *range(24, 40)]
    encode(Path("large.mkv"), video.frames[stamps].permute(0, 2, 3, 1).numpy(), rate=10, stamps=stamps)
    mask = np.zeros((48, 64, *np.shape(paint)), np.uint8)
    mask[4:24, 8:28] = paint
    Image.fromarray(mask).save("mask.png")
    run("track", f"model={trained}/model.pt", "video=large.mkv", "mask=mask.png", "output_dir=out")
    table = np.genfromtxt("out/track.csv", delimiter=",", names=True)
    assert not ((table["seconds"] > 1.55) & (table["seconds"] < 2.35)).any()
    assert set(table["seen_values"]) == {3 * (21 * 25 - 100)}
    tracked = fm.read_video("out/track.mp4").frames[..., 12:21, :25] / 255
    truth = torch.nn.functional.avg_pool2d(sea.frames[:20, :, 4:46, 8:58] / 255, 2)[..., 12:, :]
    assert len(tracked) == 20
    assert (tracked - truth)[:8].abs().mean() < 0.015


def test_the_forecast_command_agrees_with_python(trained, clip):
    run("forecast", f"model={trained}/model.pt", f"video={clip}", "seconds=20", "steps=40", "output_dir=out")
    recent = fm.read_video(clip, crop=(8, 4, 50, 42), width=25, seconds=20)
    saved = torch.load("out/forecast.pt", weights_only=True)
    torch.testing.assert_close(saved["mean"], fm.load(trained / "model.pt").forecast(recent, 40).mean)
    assert float(saved["seconds"][0]) == pytest.approx(20)


def test_compare_repeats_the_experiments(clip):
    run("compare", f"video={clip}", "clip_seconds=20", "output_dir=out")
    clips = metrics("out")["clips"]
    assert [each["start"] for each in clips] == [0, 28]
    distances, shares = clips[0]["subspace_distance"], clips[0]["reconstructed"]
    assert distances["default"]["mean"] < 0.05 < distances["plain"]["mean"]
    assert shares["held_out"]["pca"][-1] < shares["training"]["pca"][-1]
    assert len(list(Path("out/pictures/clip2").iterdir())) == 3


@pytest.mark.parametrize(
    "name",
    [
        "maré (1), cam=2.MP4",
        "12:30.mp4",
        "~/x.mov",
        "1e3",
        "[a].pt",
        "it's ${x}.pt",
        'a\\${b} "c".pt',
        "true",
        "#1 & 50%d",
    ],
)
def test_any_file_name_works_unquoted(name, clip, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    shutil.copy(clip, Path(name).expanduser())
    with pytest.raises(SystemExit, match="it has 5 frames"):  # so it was found and read
        run("train", f"video={name}", "seconds=1")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train video=none.mp4", "does not exist"),
        ("train video={still}", "Every frame is the same"),
        ("train video={clip} seconds=9", "needs 150 (30.0 s"),
        ("train video={clip} crop=[60,0,20,20]", "outside the 64 × 48 picture"),
        ("train video={clip} width=8", "too small"),
        ("train video={clip} fps=15", "only be repeated"),
        ("train video=", "name is empty"),
        ("train video=[{clip},null]", "for each view"),
        ("train widht=3", "Did you mean 'width'"),
        ("train width=wide", "width: Value 'wide'"),
        ("train reducer=svd", "diffusion pca"),
        ("train reducer.t=2", "other reducer"),
        ("train video={clip} reducer.solver=fast", "solver must be"),
        ("train video={clip} seed=-1", "seed must be"),
        ("train device=cuda:99", "Use device=cpu"),
        ("train output_dir={trained}", "never overwritten"),
        ("train output_dir={clip}", "exists"),
        ("simulate", "needs model="),
        ("simulate model={clip}", "not a fluidmodel checkpoint"),
        ("track model={trained}/model.pt video={still}", "another shape"),
        ("track model={trained}/model.pt video=[{clip},{clip}]", "1 views"),
        ("swim", "no command"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(arguments, message, clip, trained, capsys):
    still = encode(Path("still.mkv"), np.full((160, 32, 32), 90, np.uint8), codec="ffv1")
    with pytest.raises(SystemExit) as stop:
        run(*arguments.format(clip=clip, trained=trained, still=still).split())
    assert message in stop.value.code
    assert "\n" not in stop.value.code
    assert "Error" not in capsys.readouterr().err
    assert list(Path().glob("outputs/*")) == []


@pytest.mark.parametrize("command", COMMANDS)
def test_each_script_composes_its_config(command):
    shown = subprocess.run(
        [sys.executable, ROOT / f"scripts/{command}.py", "--cfg", "job"], capture_output=True, text=True
    )
    assert (shown.returncode, shown.stderr) == (0, "")
    assert yaml.safe_load(shown.stdout)["device"] == "auto"


@pytest.mark.parametrize("preset", [path.stem for path in ROOT.glob("conf/experiment/*.yaml")])
def test_each_preset_composes(preset, capsys):
    (command,) = (name for name, presets in PRESETS.items() if preset in presets)
    run(command, "--cfg", "job")
    default = capsys.readouterr().out
    run(command, f"experiment={preset}", "--cfg", "job")
    config = yaml.safe_load(capsys.readouterr().out)
    assert config != yaml.safe_load(default)
    if command == "train":
        assert config["surface"]["steps"] < 3000
