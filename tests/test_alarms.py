import json
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest
import torch
from conftest import scene
from torch.nn.functional import avg_pool2d

import fluidmodel as fm
from fluidmodel.media.recordings import Clock, time_in_name
from fluidmodel.report.exports import as_cell
from fluidmodel.seastate.alarms import Alarms
from fluidmodel.seastate.faults import Reference

QUIET = dict.fromkeys(("fault", "label", "period", "direction", "surprise", "peak_period"))


def story(windows, limits=None):
    """The state goes through JSON at each step, as it does through the log."""
    kept, events = {}, []
    for number, window in enumerate(windows):
        alarms = Alarms(**kept)
        events += [(number, alarm.name, alarm.event) for alarm in alarms.after(QUIET | window, limits or {})]
        kept = json.loads(json.dumps(vars(alarms)))
    return events


def test_a_value_that_hovers_at_its_limit_raises_one_alarm():
    values = [9, 10.5, 9, 10.1, 10.2, 9.9, 10.1, 9.8, 9.7, 10.3, 9.4, 10.1, 9.4, None, 9.3]
    for side, sign in (("above", 1), ("below", -1)):
        events = story(
            [{"peak_period": value and sign * value} for value in values], {(side, "peak_period"): sign * 10}
        )
        assert events == [(4, f"peak_period_{side}", "raised"), (14, f"peak_period_{side}", "cleared")]


def test_a_fault_neither_clears_a_sea_alarm_nor_raises_one():
    windows = [{"peak_period": 12}] * 2 + [{"fault": "frozen"}] * 4 + [{"peak_period": 12}] * 2
    events = story(windows, {("above", "peak_period"): 10, ("below", "peak_period"): 3})
    assert events == [(1, "peak_period_above", "raised"), (2, "frozen", "raised"), (7, "frozen", "cleared")]


def test_a_label_must_last_and_be_sure_to_count_as_a_change():
    chances = {"a": 0.99, "b": 0.99, "?": 0.6, "u": 0.99}
    windows = [
        {"label": {"?": "b", "u": "unknown"}.get(key, key), "probability": chances[key]} for key in "aaba??abbbbuauuubb"
    ]
    assert story(windows) == [
        (8, "condition", "raised"),
        (10, "condition", "cleared"),
        (14, "unknown", "raised"),
        (17, "unknown", "cleared"),
    ]


@pytest.mark.parametrize(
    ("name", "level", "scatter", "step"), [("period", 8, 0.3, 2), ("direction", 358, 4, 40), ("surprise", -2, 0.05, 1)]
)
def test_steps_are_caught_and_scatter_and_drift_are_not(name, level, scatter, step):
    random, times = np.random.default_rng(0), np.arange(400)
    values = level + step * (times / 200 + (times >= 300) * 2) + scatter * random.normal(size=400)
    windows = [
        {name: value % 360 if name == "direction" else value, f"{name}_uncertainty": 2 * scatter}
        for value in values.tolist()
    ]
    assert [number for number, _, event in story(windows) if event == "raised"] == [301]


def water(seed, **options):
    return (
        fm.synthetic_sea(20, **{"peak_period": 4, "width": 96, "fps": 5, "gray": True, "seed": seed} | options)
        .frames[:, 0]
        .float()
    )


@pytest.fixture(scope="module", params=["coast", "open water"])
def site(request):
    coast = 255 * scene(20, 96)[0] + 10 * torch.randn(20, 96, generator=torch.Generator().manual_seed(0))

    def view(frames):
        return torch.cat([coast.expand(len(frames), -1, -1), frames[:, 20:]], 1) if request.param == "coast" else frames

    reference = Reference()
    assert [reference.check(view(water(seed)), 5, calibrated=False)[0] for seed in range(3)] == [None] * 3
    return view, json.dumps(vars(reference))


def grain(frames):
    return 2 * torch.randn(frames.shape, generator=torch.Generator().manual_seed(1))


def with_clock(frames):
    frames = frames[:1].repeat(len(frames), 1, 1)
    frames[:, :3, :12] = 30 * grain(frames)[:, :3, :12].abs()
    return frames


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (lambda frames: frames * 0.5, None),
        (lambda frames: 255 * (frames / 255).abs() ** 0.7, None),
        (lambda frames: frames * 0.1 + grain(frames), "dark"),
        (lambda frames: 0.25 * frames + 140, "fogged"),
        (lambda frames: avg_pool2d(frames, 7, 1, 3, count_include_pad=False), "fogged"),
        (with_clock, "frozen"),
        (lambda frames: frames[:1] + grain(frames), "frozen"),
        (lambda frames: frames[torch.arange(100).clamp_max(40)], "frozen"),
        (lambda frames: frames.roll((4, 5), (1, 2)), "knocked"),
    ],
)
def test_each_fault_is_named_and_a_change_of_light_is_none(site, change, fault):
    view, stored = site
    reference = Reference(**json.loads(stored))
    assert reference.check(change(view(water(5))), 5, calibrated=False)[0] == fault
    assert (json.dumps(vars(reference) | {"knocks": 0}) == stored) == (fault is not None)


@pytest.mark.parametrize("sea", [{"wave_height": 0.03}, {"wave_height": 1.0}, {"peak_period": 9}, {"direction": 110}])
def test_another_sea_is_no_fault(site, sea):
    view, stored = site
    assert Reference(**json.loads(stored)).check(view(water(5, **sea)), 5, calibrated=False)[0] is None


@pytest.mark.parametrize("calibrated", [False, True])
def test_a_new_view_is_accepted_unless_it_spoils_a_calibration(site, calibrated):
    view, stored = site
    reference, frames = Reference(**json.loads(stored)), water(5)
    lasting = calibrated and view(frames) is not frames
    faults = [reference.check(view(frames).roll((4, 5), (1, 2)), 5, calibrated=calibrated)[0] for _ in range(6)]
    assert faults == ["knocked"] * 5 + ["knocked" if lasting else None]


MOMENT = datetime.fromisoformat("2027-01-24T13:05:09Z").timestamp()


@pytest.mark.parametrize(
    "name",
    [
        "20270124130509.mp4",
        "cam2_20270124_130509.mp4",
        "192.168.1.64_01_20270124130509000.mp4",
        "20270124-130509-0001.mp4",
        "ch1_20270124130509_20270124131009.dav",
        "2027-01-24T13-05-09Z.mkv",
        "2027-01-24 13:05:09.mp4",
        "2027-01-24T14:05:09+01:00.mp4",
        "20270124T080509-0500.mp4",
        "2027-01-24 14:05:09 +0100.mp4",
        "2027-01-24 08:05:09-05:00.mp4",
        "2027-01-24T14:05:09+01.mp4",
        "2027-01-24_1-05-09_p.m..mp4",
        "2027-01-24_1920x1080_20270124_130509.mp4",
        "2027-01-24 15.05.09 UTC+2.mp4",
        "2027_1_24_13h05m09s.mp4",
        "Recording 2027-01-24 at 1.05.09\u202fPM.mov",
        "2027/01/24/130509.mp4",
        "2027-01-24/13/05-09.mp4",
        "2026-12-01 0800/20270124_130509.mp4",
        "24.01.2027 13-05-09.mp4",
        "01-24-2027_130509.mp4",
        "24JAN2027_130509.mp4",
        "January 24, 2027 13.05.09.mp4",
        f"{MOMENT:.0f}.Sun.Jan.24_13_05_09.GMT.2027.c1.mp4",
        f"{MOMENT:.0f}000.ts",
    ],
)
def test_times_are_read_from_names_as_cameras_write_them(name):
    assert time_in_name(name, Clock(), 0) == MOMENT


def test_names_without_a_time_or_with_two_readings():
    assert [time_in_name(name, Clock(), 0) for name in ("clip12.mp4", "20270124.mp4", "20271324_120000.mp4")] == [
        None
    ] * 3
    assert time_in_name("20270124_140509.mp4", Clock(ZoneInfo("Europe/Madrid")), 0) == MOMENT
    name, fourth = "04-01-2027 13.05.09.mp4", MOMENT - 20 * 86400
    assert time_in_name(name, Clock(day_first=True), 0) == time_in_name(name, Clock(), fourth + 60) == fourth
    with pytest.raises(fm.FluidModelError, match="day_first"):
        time_in_name(name, Clock(), MOMENT)
    for hour in (0, 1):  # 02:30 comes twice that night
        moment = datetime.fromisoformat(f"2026-10-25T0{hour}:30Z").timestamp()
        assert time_in_name("20261025_0230.mp4", Clock(ZoneInfo("Europe/Madrid")), moment + 60) == moment


def test_text_stays_text_in_a_spreadsheet():
    for text in (
        "=1+1",
        " @SUM(A1)",
        "-x",
        "+x",
        "007",
        "1e3",
        "1-2",
        "Mar-1",
        "TRUE",
        "12:30",
        "'quoted",
        "5%",
    ):
        assert as_cell(text) == f"'{text}"
    assert as_cell("a;=cmd") == "a;'=cmd"
    assert as_cell("\t=x") == "'\t'=x"
    for text in ("calm", "may", "20270124_1305.mp4", "2027-01-24T13:05:09.000Z", "5 s swell", ""):
        assert as_cell(text) == text
    assert as_cell(-0.5) == "-0.5"
