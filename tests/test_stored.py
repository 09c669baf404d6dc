"""Files of each released format version, made from the built-in sea, still open and mean the same."""

import shutil
from pathlib import Path

import pytest
from test_commands import in_scratch  # noqa: F401
from test_monitor import column, monitor, table, water, write

import fluidmodel as fm

STORED = Path(__file__).parent / "stored"


def test_a_surface_model_of_version_1():
    model, sea = fm.load(STORED / "model-1.pt"), fm.synthetic_sea(30, fps=5, width=24, height=24, gray=True)
    assert model.sample_state(3)[:, 0].tolist() == pytest.approx([-0.0523, -0.0376, -0.0245], abs=2e-4)
    assert float(model.sample(60).std(0).mean()) == pytest.approx(0.0199, rel=0.1)
    assert float(model.forecast(sea.frames[:16], 3).std.mean()) == pytest.approx(0.0115, rel=0.02)


def test_a_recognizer_of_version_1():
    sea = fm.synthetic_sea(9, fps=1, width=48, gray=True, peak_period=9, seed=2)
    result = fm.load(STORED / "recognizer-1.pt").predict(sea)
    assert (result.probabilities["b"], result.novelty) == pytest.approx((0.986, 0.406), abs=0.02)


def test_a_monitor_goes_on_with_a_log_of_version_1():
    Path("out").mkdir()
    shutil.copy(STORED / "monitor-1.sqlite", "out/monitor.sqlite")
    write("camera/20270104_120009.mp4", water(8))
    monitor("window=4")
    assert column("fault") == ["dark", None, None]
    assert table("SELECT name, event FROM alarms") == [("dark", "raised"), ("dark", "cleared")]
