import json
import math

import numpy as np
import pytest
import torch
from beaches import beach, wavenumber
from conftest import scene
from scipy.ndimage import gaussian_filter, label, shift

import fluidmodel as fm
from fluidmodel.core import memory
from fluidmodel.core.dispersion import wavenumber_in_current
from fluidmodel.seastate import clip as clips
from fluidmodel.seastate.water import _without_small

PLAN = {"peak_period": 6.0, "direction": 95, "depth": 5.0, "current": (0.4, -0.3), "camera": fm.PlanView(1.5)}


def plan_sea(**changes):
    return fm.synthetic_sea(150, **{**PLAN, "width": 96, "height": 80, "fps": 2, "gray": True, **changes})


def grey(levels, noise=1.5):
    levels = np.asarray(levels, np.float32)
    levels = levels + noise * np.random.default_rng(0).standard_normal(levels.shape, np.float32)
    return torch.from_numpy(levels.round().clip(0, 255).astype(np.uint8))[:, None]


def wave_train(period, seconds, fps, length=30.0, towards=200.0, size=(48, 64)):
    """Of amplitude 1, travelling `towards` degrees clockwise from the picture's top."""
    down, across = np.indices(size)
    along = across * math.sin(math.radians(towards)) - down * math.cos(math.radians(towards))
    return np.sin(2 * np.pi * (along / length - np.arange(round(seconds * fps))[:, None, None] / fps / period))


def turn(one, other):
    return abs((one - other + 180) % 360 - 180)


def correlation(state, sea):
    times = sea.times[::17]
    found, true = state.elevation(times).cpu(), sea.truth.elevation(times)
    return np.corrcoef(found[found.isfinite()], true[found.isfinite()])[0, 1]


@pytest.fixture(scope="module")
def plan():
    sea = plan_sea()
    return sea, fm.sea_state(sea, metres_per_pixel=1.5, wave_height=sea.truth.wave_height)


@pytest.fixture(scope="module")
def tower():
    options = {"peak_period": 5.0, "direction": 300, "depth": 6.0, "current": (-0.3, 0.2), "seed": 3}
    return fm.synthetic_sea(130, camera=fm.Camera(heading=80), width=96, height=64, fps=2, gray=True, **options)


def test_doppler_shifted_wavenumbers_solve_the_dispersion_relation():
    omega, along = torch.linspace(0.3, 4, 40).double()[:, None], torch.linspace(-1, 1.5, 11).double()
    k = wavenumber_in_current(omega, 4.0, along)
    moving = k.isfinite()
    assert np.allclose(k[moving], wavenumber((omega - k * along)[moving].numpy(), 4.0), rtol=1e-4)
    assert moving[omega * along > -2.2].all()
    assert not moving[omega * along < -9.81 / 4].any()  # deep-water waves are stopped past ω·U = −g/4


def test_small_patches_are_those_that_scipy_finds():
    mask = gaussian_filter(np.random.default_rng(0).normal(size=(90, 120)), 1.5) > 0.03
    parts = label(mask, np.ones((3, 3)))[0]
    expected = mask & (np.bincount(parts.ravel())[parts] > 60)
    assert 0 < expected.sum() < mask.sum()
    assert np.array_equal(_without_small(torch.from_numpy(mask), 0, 60), expected)


def test_a_plan_view_gives_the_seas_truth(plan):
    sea, state = plan
    length = 2 * math.pi / float(wavenumber(2 * math.pi / 6, 5.0))
    assert state.flags == []
    assert state.peak_period == pytest.approx(6, rel=0.05)
    assert state.apparent_period > state.peak_period + 0.2  # the current is against the waves
    assert turn(state.direction, 95) < 5
    assert turn(state.travel_direction, 275) < 5
    assert turn(state.light, 40) < 6
    assert state.spread == pytest.approx(20, abs=5)
    assert state.wavelength == pytest.approx(length, rel=0.06)
    assert state.phase_speed == pytest.approx(length / 6, rel=0.03)
    assert state.depth.shape == state.region.shape == sea.frames.shape[2:]
    assert (state.depth / 5 - 1).abs().nan_to_num(1).quantile(0.95) < 0.04
    assert (state.current - torch.tensor([0.4, -0.3])[:, None, None]).norm(dim=0).nan_to_num(1).quantile(0.95) < 0.05
    assert state.white_water < 0.005
    assert state.flow_speed is None  # flow would follow the crests
    assert correlation(state, sea) > 0.9


def test_spectra_have_unit_area_and_follow_the_elevation(plan):
    sea, state = plan
    waves, step = sea.truth.waves, float(state.frequencies.diff().mean())
    assert float(state.spectrum.sum()) * step == pytest.approx(1, rel=1e-3)
    assert torch.allclose(state.directional_spectrum.sum(1) * 10, state.spectrum, rtol=1e-3)
    for limit in (0.18, 0.25):
        true = (
            waves.amplitude[waves.angular_frequency < 2 * math.pi * limit].square().sum()
            / waves.amplitude.square().sum()
        )
        assert float(state.spectrum[state.frequencies < limit].sum()) * step == pytest.approx(float(true), abs=0.08)
    assert turn(float(state.directions[state.directional_spectrum.sum(0).argmax()]), 95) < 16


def test_every_number_has_a_unit_and_an_interval_or_a_reason(plan):
    for state in (plan[1], fm.sea_state(plan[0].frames[:, :, :32, :32], 2)):
        summary = json.loads(json.dumps(state.summary(), allow_nan=False))
        assert not summary["measured"].keys() & summary["not_measured"].keys()
        for name in fm.seastate.result.UNITS:
            if getattr(state, name) is None:
                assert summary["not_measured"][name]
            else:
                assert summary["measured"][name].keys() == {"value", "unit", "uncertainty", "flags"}
    assert state.depth is None
    with pytest.raises(fm.FluidModelError, match="needs a camera"):
        state.elevation([0.0])


def test_one_gauge_reading_gives_the_height_of_other_clips(plan):
    sea, gauged = plan
    assert float(gauged.elevation(sea.times[::5]).std()) == pytest.approx(sea.truth.wave_height / 4, rel=0.1)
    other = plan_sea(peak_period=5.0, direction=60, wave_height=0.6, seed=5)
    state = fm.sea_state(other, metres_per_pixel=1.5, height_scale=gauged.height_scale, light=220)
    assert state.wave_height == pytest.approx(0.6, rel=0.15)
    assert correlation(state, other) < -0.9  # under the opposite light, crests are troughs


def test_an_oblique_view_gives_the_seas_truth(tower, device):
    state = fm.sea_state(tower.frames.to(device), 2, camera=tower.truth.camera)
    assert state.depth.device.type == device.type
    assert state.peak_period == pytest.approx(5, rel=0.05)
    assert turn(state.direction, 300) < 5
    assert turn(state.travel_direction, 0) < 30  # away from the camera, and flattened by the perspective
    assert state.median_depth == pytest.approx(6, rel=0.06)
    assert math.dist((state.current_east, state.current_north), (-0.3, 0.2)) < 0.06
    assert state.wave_height is None
    assert "gauge" in state.reasons["wave_height"]
    assert correlation(state, tower) > 0.9


@pytest.mark.parametrize("rough", [False, True])
def test_a_sloping_bed_with_a_bar_is_mapped_and_the_sand_is_left_out(rough):
    frames, depth = beach(7, size=(72, 64), waves=200, rough=rough)
    state = fm.sea_state(frames, 2, metres_per_pixel=2.5)
    errors = (state.depth - depth)[depth > 0.5]
    assert errors.isfinite().float().mean() > (0.8 if rough else 0.9)
    assert errors.square().nanmean().sqrt() < 0.13
    assert (errors.abs() < state.uncertainty["depth"][depth > 0.5])[errors.isfinite()].float().mean() > 0.8
    assert state.depth[depth == 0].isnan().float().mean() > 0.9


def test_opposed_currents_are_mapped():
    north, south = (plan_sea(current=(0, speed), width=80, height=48).frames for speed in (0.5, -0.5))
    state = fm.sea_state(torch.cat([north[..., :40], south[..., 40:]], 3), 2, metres_per_pixel=1.5)
    assert [float(state.current[1, 24, column]) for column in (12, 68)] == pytest.approx([0.5, -0.5], abs=0.1)
    assert state.median_depth == pytest.approx(5, rel=0.05)


def test_a_narrow_strip_gives_a_period_and_no_direction(plan):
    state = fm.sea_state(plan[0].frames, 2, metres_per_pixel=1.5, region=(torch.arange(80) < 4)[:, None].expand(80, 96))
    assert state.peak_period == pytest.approx(plan[1].apparent_period, rel=0.06)
    assert state.direction is state.median_depth is None
    assert "narrow" in state.reasons["direction"]


def test_a_step_of_the_exposure_and_a_float64_default_change_nothing(plan):
    frames = plan[0].frames / 255
    frames[140:] *= 0.5
    torch.set_default_dtype(torch.float64)
    try:
        state = fm.sea_state(frames, 2)
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    assert state.peak_period == pytest.approx(plan[1].apparent_period, rel=0.03)


def test_deep_water_and_a_wrong_scale_give_no_depth():
    sea = plan_sea(depth=60.0, peak_period=4.0, width=64, height=48)
    deep, wrong = (fm.sea_state(sea, metres_per_pixel=scale) for scale in (1.5, 4.5))
    assert deep.flags == []
    assert deep.depth.isnan().all()
    assert "feel the bed" in deep.reasons["median_depth"]
    assert deep.current_east == pytest.approx(0.4, abs=0.05)
    assert wrong.flags == ["no_dispersion_fit"]
    assert wrong.depth.isnan().all()
    assert wrong.wavelength is None
    assert wrong.peak_period == pytest.approx(deep.apparent_period, rel=0.05)


@pytest.mark.parametrize(("period", "fps", "noise"), [(1.0, 30, 0), (3.7, 5, 8), (25.0, 2, 1.5)])
def test_twenty_regular_waves_give_their_period_and_direction(period, fps, noise):
    state = fm.sea_state(grey(120 + 20 * wave_train(period, 20.4 * period, fps), noise), fps)
    assert state.flags == []
    assert state.peak_period == pytest.approx(period, rel=0.02)
    assert turn(state.travel_direction, 200) < 4


@pytest.mark.parametrize("sign", [1, -1])
def test_sharp_crests_tell_which_way_the_light_comes(sign):
    down, time = np.arange(48)[:, None] + np.zeros(64), np.arange(240)[:, None, None] / 2
    phase = 2 * np.pi * (down / 24 - time / 5) + 0.5 * np.sin(time / 9 + np.arange(64) / 9)
    slope = -np.sin(phase) - 0.5 * np.sin(2 * phase)  # southwards, of the Stokes wave cos φ + cos(2φ) / 4
    state = fm.sea_state(grey(120 + 15 * sign * slope), 2)  # with +1, facets that face north are bright
    assert turn(state.light, 0 if sign > 0 else 180) < 60


def test_a_faint_swell_under_a_wind_sea_is_the_peak():
    swell, chop = wave_train(12, 250, 2, 110, 90), wave_train(4.1, 250, 2, 12, 180)
    state = fm.sea_state(grey(120 + 5 * swell + 15 * chop), 2)  # as slopes: the swell is 3 times as high
    assert state.peak_period == pytest.approx(12, rel=0.03)
    assert turn(state.travel_direction, 90) < 10


def test_few_waves_give_a_flag_and_a_wider_interval(tower):
    whole, short = (fm.sea_state(tower.frames[:count], 2) for count in (260, 70))
    assert (whole.flags, short.flags) == ([], ["too_short"])
    assert short.uncertainty["peak_period"] > 2 * whole.uncertainty["peak_period"]
    assert abs(short.peak_period - whole.peak_period) < short.uncertainty["peak_period"]


PICTURE = 255 * scene(64, 400)[0].numpy()
TIMES = np.arange(240)[:, None, None] / 2


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize(
    ("frames", "flag"),
    [
        (grey(PICTURE[:, :80] + 0 * TIMES, 0), "no_waves"),
        (grey(np.full((240, 64, 80), 128), 30), "no_waves"),
        (grey(PICTURE[:, :80] * (1 + 0.2 * np.sin(TIMES))), "no_waves"),
        (grey([PICTURE[:, step : step + 80] for step in range(240)]), "moving_camera"),
        (grey(np.full((240, 64, 80), 3)), "too_dark"),
        (grey(120 + 20 * wave_train(4, 1, 2, size=(64, 80))), "too_short"),
    ],
    ids=["still", "noise", "flicker", "pan", "night", "two frames"],
)
def test_what_is_not_a_sea_gives_a_flag_and_no_period(frames, flag, whole):
    state = fm.sea_state(frames, 2, metres_per_pixel=1.0, region=torch.ones(64, 80) if whole else None)
    assert flag in state.flags
    assert state.peak_period is None
    assert state.reasons["peak_period"]
    assert state.depth.isnan().all()


def test_waves_faster_than_the_frame_rate_allows_are_flagged(plan):
    ripples = fm.synthetic_sea(100, peak_period=1, fps=2, camera=fm.PlanView(1 / 30), width=64, height=48, gray=True)
    for state in (fm.sea_state(plan[0].frames[::8], 0.25), fm.sea_state(ripples)):
        assert "aliased" in state.flags
        assert state.peak_period is None


def test_shake_and_exposure_are_taken_out_where_land_is_in_view(tower):
    steady = np.concatenate([tower.frames[:, 0], np.broadcast_to(PICTURE[:32, :96], (260, 32, 96))], 1)
    sway, gain = 1.5 * np.sin(np.arange(260) * 0.35), 0.85 + 0.15 * np.sin(np.arange(260) * 0.5)
    shaken = [
        shift(frame, (y, -y), order=3, mode="nearest") * g for frame, y, g in zip(steady, sway, gain, strict=True)
    ]
    expected, found = (fm.sea_state(grey(frames), 2) for frames in (steady, shaken))
    assert found.shake == pytest.approx(1.5, rel=0.15)
    assert expected.shake == 0
    assert found.peak_period == pytest.approx(expected.peak_period, rel=0.02)
    assert found.region[4:60, 4:-4].float().mean() > 0.95
    assert found.region[70:].float().mean() < 0.02
    assert (
        found.variance[0, 70:-3, 3:-3].sqrt().median()
        < 3 / 255
        < grey(shaken)[:, 0, 70:].float().std(0).median() / 255 / 3
    )


def test_white_water_is_the_share_that_breakers_cover(plan):
    sea = plan[0]
    breaking = (sea.truth.elevation(sea.times).numpy() > 0.4) & (np.arange(96) < 48)
    foam = np.maximum.reduce([np.roll(breaking, age, 0) * (240 - 15 * age) for age in range(3)])
    state = fm.sea_state(grey(np.maximum(sea.frames[:, 0].numpy(), foam), 0), 2)
    assert state.white_water == pytest.approx((foam > 0).mean(), abs=0.01)
    assert state.white_water > 0.1


def marks(count, velocity, size=(64, 96)):
    texture = gaussian_filter(np.random.default_rng(1).normal(size=size), 1.5, mode="wrap")
    return np.stack([shift(texture / texture.std(), np.multiply(velocity, n), mode="grid-wrap") for n in range(count)])


def test_a_river_between_banks_gives_its_flow():
    frames = 110 + 20 * marks(200, (0.3, 1.5))  # it comes round again, which makes peaks in the spectrum
    frames[:, :14], frames[:, -14:] = PICTURE[:14, :96], PICTURE[-14:, :96]
    state = fm.sea_state(grey(frames), 10, metres_per_pixel=0.1)
    assert "moving_camera" not in state.flags
    assert state.peak_period is None
    assert state.flow[:, 20:44].flatten(1).nanmedian(1).values.tolist() == pytest.approx([1.5, -0.3], abs=0.04)
    assert state.flow[:, :8].isnan().all()


def test_foam_on_waves_gives_the_current_and_not_the_crests(plan):
    foam = marks(300, (0.1, 0.4 / 3), (80, 96))  # pixels a frame, down and across
    frames = plan[0].frames[:, 0].numpy() + 12 * foam
    frames[:, :14] = 150 + 25 * foam[0, :14]  # a rocky shore
    state = fm.sea_state(grey(frames, 0), 2, metres_per_pixel=1.5)
    assert state.flow.isfinite().float().mean() > 0.7
    assert state.flow.flatten(1).nanmedian(1).values.tolist() == pytest.approx([0.4, -0.3], abs=0.05)
    assert state.peak_period == pytest.approx(6, rel=0.05)


def test_streams_and_types_agree_and_long_clips_shrink(tower, monkeypatch):
    frames = tower.frames.clone()
    expected = fm.sea_state(frames, 2)
    assert torch.equal(frames, tower.frames)
    assert fm.sea_state(iter((frames.expand(-1, 3, -1, -1) / 255).numpy()[:, None]), 2).summary() == expected.summary()
    monkeypatch.setattr(clips, "_MOST_BYTES", frames.numel() // 2)
    shrunk = fm.sea_state(frames, 2)
    assert shrunk.region.shape == expected.region.shape
    assert shrunk.peak_period != expected.peak_period
    assert shrunk.peak_period == pytest.approx(expected.peak_period, rel=0.02)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"fps": None}, "fps must be"),
        ({"fps": 0.001}, "limit of 60 minutes"),
        ({"camera": fm.Camera(), "metres_per_pixel": 1}, "not both"),
        ({"camera": fm.Camera(size=(1920, 1080))}, "another picture size, 1920 × 1080"),
        ({"camera": fm.Camera(tilt=-30)}, "above the horizon"),
        ({"metres_per_pixel": -1}, "metres_per_pixel must be"),
        ({"region": torch.ones(5, 5)}, "region has the shape"),
        ({"region": torch.zeros(64, 96)}, "region is empty"),
        ({"wave_height": 1.0}, "needs a camera"),
    ],
)
def test_bad_arguments_are_refused(tower, options, cause):
    with pytest.raises(fm.FluidModelError, match=cause):
        fm.sea_state(tower.frames[:20], **{"fps": 2, **options})


def test_groups_of_short_waves_seen_from_above_are_no_pan():
    sea = fm.synthetic_sea(30, peak_period=5, camera="plan", width=96, fps=10, gray=True, seed=3)
    assert fm.sea_state(sea).peak_period == pytest.approx(5, rel=0.15)


@pytest.mark.parametrize("seed", [1, 3])
def test_a_group_of_short_waves_is_no_moving_camera(seed):
    sea = fm.synthetic_sea(10, width=96, fps=5, peak_period=3, seed=seed)
    assert "moving_camera" not in fm.sea_state(sea).flags


def test_a_camera_that_sways_over_a_strip_of_land_is_moving():
    frames = fm.synthetic_sea(10, width=128, height=54, fps=5, peak_period=3, gray=True).frames[:, 0].numpy()
    frames[:, :12] = PICTURE[:12, :128]
    lefts = np.round(16 + 7 * np.sin(np.arange(50) / 5)).astype(int)
    swaying = [frame[:, left : left + 96] for frame, left in zip(frames, lefts, strict=True)]
    assert "moving_camera" in fm.sea_state(grey(swaying), 5).flags


def test_frames_that_memory_cannot_hold_are_refused(monkeypatch):
    monkeypatch.setattr(memory, "_limits", lambda: [11 * 10**8])
    with pytest.raises(fm.FluidModelError, match=r"4000 × 3000 needs about .* a width of 3"):
        fm.sea_state(torch.zeros(1, 1, 1, 1, dtype=torch.uint8).expand(50, 1, 3000, 4000), 5)
