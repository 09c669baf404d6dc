import csv

import numpy as np
import pytest
import torch
from conftest import encode, scene
from scipy.stats import multivariate_normal
from test_commands import in_scratch, metrics, run  # noqa: F401
from torch.nn.functional import interpolate

import fluidmodel as fm
from fluidmodel.seastate.conditions import Conditions
from fluidmodel.seastate.excerpts import FOLDS, Excerpts
from fluidmodel.seastate.motion import BAND_SIZE, LONG_WAVES, Piece, describe

SEAS = {"chop": (3.0, 20), "swell": (5.0, 20), "=cross": (3.0, 50)}


def filmed(label, seconds, seed, **options):
    period, direction = SEAS[label]
    options = {"peak_period": period, "direction": direction, "width": 96, "fps": 5, "gray": True} | options
    return fm.synthetic_sea(seconds, seed=seed + 10 * list(SEAS).index(label), **options).frames


@pytest.fixture(scope="module")
def training():
    return {label: [filmed(label, 20, seed) for seed in (0, 1)] for label in SEAS}


@pytest.fixture(scope="module")
def recognizer(training):
    return fm.Recognizer().fit(training, fps=5)


@pytest.fixture(scope="module")
def unseen():
    return {label: filmed(label, 10, 5) for label in SEAS}


@pytest.mark.parametrize(("hertz", "band"), [(0.21, 2), (0.7, 4)])
@pytest.mark.parametrize(("wavelength", "ring"), [(3.3, 1), (14, 3)])
@pytest.mark.parametrize("heading", [0, 4, 9])
def test_a_plane_wave_falls_in_its_own_band_ring_and_heading(hertz, band, wavelength, ring, heading):
    times, rows, columns = np.indices((50, 54, 96))
    along = columns * np.cos(heading * np.pi / 6) - rows * np.sin(heading * np.pi / 6)
    pictures = torch.from_numpy(0.5 + 0.1 * np.cos(2 * np.pi * (along / wavelength - hertz * times / 5))).float()
    spectrum = describe(Piece(pictures, 5, torch.ones(54, 96, dtype=torch.bool)), LONG_WAVES)
    assert np.unravel_index(int(spectrum.argmax()), (6, 4, 12)) == (band, ring, heading)


def gaussian_excerpts(mean, factor, count, generator):
    spectra = mean + torch.randn(count, len(mean), dtype=torch.float64, generator=generator) @ factor
    return Excerpts(
        3, spectra, 1e3 * torch.arange(count).double(), torch.arange(count), torch.zeros(4, len(mean)).double()
    )


def test_with_much_footage_the_probabilities_are_those_of_bayes_rule():
    generator, steps = torch.Generator().manual_seed(0), torch.arange(BAND_SIZE).double()
    means = torch.stack([0.04 * torch.cos((steps + shift) * np.pi / 6) for shift in (0, 3, 6)])
    factor = 0.1 * torch.eye(BAND_SIZE).double() + 0.005 * torch.randn(BAND_SIZE, BAND_SIZE, generator=generator)
    model = Conditions.calibrated([gaussian_excerpts(mean, factor, 1500, generator) for mean in means])
    new = torch.cat([gaussian_excerpts(mean, factor, 100, generator).spectra for mean in means])
    exact = torch.tensor(np.stack([multivariate_normal(mean, factor.T @ factor).logpdf(new) for mean in means], 1))
    assert 0.6 < exact.softmax(1).amax(1).mean() < 0.9
    assert (model.log_likelihoods(new, 3).softmax(1) - exact.softmax(1)).abs().mean() < 0.03


@pytest.mark.parametrize("clips", [1, 2, 7])
def test_held_out_excerpts_share_no_frame_with_training(clips):
    starts = torch.cat([1e4 * clip + torch.arange(0, 28, 10 / 3).double() for clip in range(clips)])
    excerpts = Excerpts(10, starts[:, None], starts, (starts // 1e4).long(), torch.empty(0))
    parts = [excerpts.held_out(fold) for fold in range(FOLDS)]
    assert torch.equal(torch.cat([part.starts for part in parts]), starts)
    for held in (part for part in parts if len(part.starts)):
        kept = excerpts.apart_from(held)
        assert (kept.starts[:, None] - held.starts).abs().min() > 9.99
        assert clips == 1 or not set(kept.clips.tolist()) & set(held.clips.tolist())


def under_coast(frames):
    return torch.cat([(255 * scene(12, 96)).byte().expand(len(frames), -1, -1, -1), frames[:, :, 12:]], 2)


CHANGES = {
    "none": lambda frames: frames,
    "darker": lambda frames: (frames * 0.5).byte(),
    "tone": lambda frames: (frames / 255) ** 0.6,
    "no mean": lambda frames: (frames - frames.float().mean(0)) / 255,
    "scenery added": lambda frames: frames / 255 + 0.3 * scene(54, 96) - 0.15,
    "coast": under_coast,
    "flicker": lambda frames: under_coast(frames) / 255 * (1 + 0.1 * torch.arange(50.0).sin().view(-1, 1, 1, 1)),
    "larger, in colour": lambda frames: interpolate(frames / 255, scale_factor=3, mode="bicubic").expand(-1, 3, -1, -1),
    "3 s": lambda frames: frames[:15].numpy(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_only_the_motion_tells_the_label(recognizer, unseen, change):
    for label, frames in unseen.items():
        result = recognizer.predict(CHANGES[change](frames), fps=5)
        assert result.label == label
        assert list(result.probabilities) == list(SEAS)
        assert sum(result.probabilities.values()) == pytest.approx(1)


def test_scenery_and_light_in_training_do_not_give_the_answer_away(training, unseen):
    looks = [lambda frames: under_coast(frames) / 255, lambda frames: frames / 600]
    fitted = fm.Recognizer().fit(
        {label: list(map(look, training[label])) for label, look in zip(SEAS, looks, strict=False)}, 5
    )
    assert [fitted.predict(look(unseen[label]), 5).label for label, look in zip(SEAS, looks[::-1], strict=False)] == [
        "chop",
        "swell",
    ]


@pytest.mark.parametrize("fps", [2, 12, 30])
def test_any_frame_rate_will_do(recognizer, fps):
    frames = filmed("=cross", 10, 5, fps=fps)
    assert recognizer.predict(fm.Video(frames, fps)).label == "=cross"
    assert recognizer.predict(frames.split(7), fps).novelty == pytest.approx(recognizer.predict(frames, fps).novelty)


def test_what_no_condition_explains_is_unknown(recognizer, unseen):
    noise = torch.rand(50, 1, 54, 96, generator=torch.Generator().manual_seed(0))
    for frames in (unseen["chop"].flip(0), noise, 0 * noise, unseen["chop"][:1].expand(50, -1, -1, -1)):
        result = recognizer.predict(frames, 5)
        assert result.label == "unknown"
        assert result.novelty > 1
        assert sum(result.probabilities.values()) == pytest.approx(1)


def test_one_clip_of_three_seconds_is_enough_to_start(unseen, device):
    clips = {label: filmed(label, 3, 0).to(device) for label in ("chop", "=cross")}
    fitted = fm.Recognizer().fit(clips, fps=5)
    assert [fitted.predict(unseen[label][:15].to(device), fps=5).label for label in clips] == list(clips)
    assert not fitted.confusion.any()


def test_the_held_out_score_is_high_only_if_the_labels_differ(recognizer):
    assert recognizer.confusion_seconds == 10
    assert recognizer.confusion.diag().sum() >= 0.9 * recognizer.confusion.sum() > 20
    alike = fm.Recognizer().fit(
        {name: [filmed("chop", 6, first + n) for n in range(4)] for name, first in (("a", 50), ("b", 60))}, 5
    )
    assert alike.confusion.diag().sum() < 0.8 * alike.confusion.sum()
    assert max(alike.predict(filmed("chop", 10, 70), 5).probabilities.values()) < 0.9


def test_a_region_hides_what_is_not_water(training, unseen):
    region = torch.zeros(108, 192, dtype=torch.bool)
    region[:, :120] = True
    fitted = fm.Recognizer(region).fit({label: clips[0][:50] for label, clips in training.items()}, 5)
    busy = torch.cat([unseen["chop"][..., :62], unseen["chop"].flip(0)[..., 62:]], 3)
    assert fitted.predict(busy, 5).novelty == pytest.approx(fitted.predict(unseen["chop"], 5).novelty, rel=0.01)


def test_a_saved_recognizer_gives_the_same_answers(recognizer, unseen, tmp_path):
    recognizer.save(tmp_path / "r.pt")
    loaded = fm.load(tmp_path / "r.pt")
    assert loaded.predict(unseen["swell"], 5) == recognizer.predict(unseen["swell"], 5)
    assert torch.equal(loaded.confusion, recognizer.confusion)
    with pytest.raises(fm.FluidModelError, match="holds a recognizer"):
        fm.load_prior(tmp_path / "r.pt")


BLANK = torch.zeros(15, 1, 32, 32)


@pytest.mark.parametrize(
    ("clips", "fps", "message"),
    [
        ({}, 5, "labels"),
        ([BLANK], 5, "labels"),
        ({"Unknown": BLANK}, 5, "Rename"),
        ({3: BLANK}, 5, "text"),
        ({"a": []}, 5, "no clips"),
        ({"a": [BLANK + torch.arange(15).view(-1, 1, 1, 1) / 15, BLANK[:5]]}, 5, "Clip 2 of 'a' is too short"),
        ({"a": BLANK}, 5, "Clip 1 of 'a' is blank"),
        ({"a": BLANK}, None, "fps"),
        ({"a": BLANK}, 0.5, "frames a second"),
        ({"a": BLANK[:, 0]}, 5, "shape"),
        ({"a": BLANK * torch.nan}, 5, "NaN"),
    ],
)
def test_bad_training_footage_is_refused(clips, fps, message):
    with pytest.raises(fm.FluidModelError, match=message):
        fm.Recognizer().fit(clips, fps)


def test_the_command_learns_from_folders_and_reports_held_out_footage(training, unseen, tmp_path, capsys):
    for label, clips in training.items():
        (folder := tmp_path / "data" / label).mkdir(parents=True)
        for number, clip in enumerate(clips[: 1 if label == "swell" else 2]):
            encode(folder / f"{number}.MP4", clip[:60, 0].numpy(), rate=5)
    (tmp_path / "data" / "__MACOSX").mkdir()
    run("train_recognizer", "data=data", "output_dir=out")
    assert fm.load("out/recognizer.pt").predict(unseen["=cross"], 5).label == "=cross"
    assert metrics("out")["held_out_by"] == {"=cross": "clip", "chop": "clip", "swell": "time"}
    with open("out/confusion.csv", encoding="utf-8-sig") as file:
        heading, *rows = csv.reader(file)
    assert heading == ["label", "'=cross", "chop", "swell", "unknown"]
    assert [list(map(int, row[1:])) for row in rows] == metrics("out")["confusion"]
    assert "held-out excerpts of 3 s" in capsys.readouterr().out
    for inside in ("data/run", "data/chop/run"):
        run("train_recognizer", "data=data", f"output_dir={inside}")
        assert metrics(inside)["labels"] == ["=cross", "chop", "swell"]
    (tmp_path / "data" / "empty").mkdir()
    with pytest.raises(SystemExit, match="empty holds no video"):
        run("train_recognizer", "data=data")
