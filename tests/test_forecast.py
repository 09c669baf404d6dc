import numpy as np
import pytest
import scipy.stats
import torch

import fluidmodel as fm
from fluidmodel.surface import trainer
from fluidmodel.surface.forecaster import Z90, log_density
from fluidmodel.surface.muon import orthogonalised
from fluidmodel.surface.scores import score_forecasts


def test_the_density_is_students_t_with_the_stated_interval():
    law = scipy.stats.t(5, scale=0.3 * scipy.stats.norm.ppf(0.95) / scipy.stats.t.ppf(0.95, 5))
    errors = torch.linspace(-3, 3, 13)
    np.testing.assert_allclose(log_density(errors, torch.tensor(0.3)), law.logpdf(errors), atol=1e-3)
    assert law.cdf(Z90 * 0.3) == pytest.approx(0.95, abs=1e-4)


def test_muon_keeps_the_singular_vectors_and_levels_the_values():
    matrix = torch.randn(30, 8, generator=torch.Generator().manual_seed(0)) * torch.logspace(0, -1.5, 8)
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    np.testing.assert_allclose(left.T @ orthogonalised(matrix) @ right.T, np.eye(8), atol=0.35)


def test_forecasts_beat_the_simple_ones_and_are_calibrated(model, sea):
    score = score_forecasts(model.views[0], sea.frames, 180, [1, 2, 4], starts=20)
    assert all(ours < 0.6 * min(1, repeat) for ours, repeat in zip(score.error, score.repeat_error, strict=True))
    assert all(0.84 < share < 0.96 for share in score.coverage)


def test_a_long_forecast_settles_on_the_scene(model, sea):
    forecast, scene = model.forecast(sea.frames[-16:].numpy(), steps=150), model.views[0].scene
    assert forecast.mean.shape == forecast.std.shape == (150, 3, 48, 64)
    torch.testing.assert_close(forecast.mean[-1], scene.mean, atol=1e-4, rtol=0)
    torch.testing.assert_close(forecast.std[-1], scene.deviation, atol=1e-3, rtol=0)
    assert torch.equal(forecast.mean[:3], model.forecast(sea.frames, steps=3).mean)


@pytest.fixture
def small(sea, monkeypatch):
    monkeypatch.setattr(trainer, "_CHECK_EVERY", 5)
    return sea.frames[:150, :1, :17, :22]


def test_training_resumes_exactly(small, tmp_path):
    def interrupt(view, check):
        if check.step == 10:
            broken.save(tmp_path / "model.pt")
            raise KeyboardInterrupt

    broken, whole, resumed = (fm.SurfaceModel(detail=False, steps=24) for _ in range(3))
    with pytest.raises(KeyboardInterrupt):
        broken.fit(small, fps=5, on_check=interrupt)
    steps = []
    resumed.fit(small, fps=5, resume=fm.load(tmp_path / "model.pt"), on_check=lambda _, check: steps.append(check.step))
    assert steps[0] == 15
    torch.testing.assert_close(
        resumed.views[0].state_dict(), whole.fit(small, fps=5).views[0].state_dict(), atol=0, rtol=0
    )
    with pytest.raises(fm.FluidModelError, match="other frames"):
        resumed.fit(small[10:], fps=5, resume=whole)


def test_training_stops_early_where_there_is_nothing_to_learn(small):
    noise, checks = torch.rand(small.shape, generator=torch.Generator().manual_seed(0)), []
    model = fm.SurfaceModel(detail=False, steps=2000).fit(noise, fps=5, on_check=lambda _, check: checks.append(check))
    assert checks[-1].step < 500
    assert (model.forecast(noise, 2).mean - 0.5).abs().mean() < 0.06


@torch.inference_mode()
def test_fitting_is_seeded_and_changes_nothing_global(small, device):
    before = torch.get_rng_state()
    one, same, other = (
        fm.SurfaceModel(detail=False, steps=8).fit(small.to(device), fps=5, seed=seed).forecast(small, 2).mean
        for seed in (1, 1, 2)
    )
    assert (one - same).abs().max() < 0.1 * (one - other).abs().max()
    assert torch.equal(before, torch.get_rng_state())
    assert torch.is_inference_mode_enabled()


def test_a_default_of_float64_changes_nothing(small, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def results():
        fm.SurfaceModel(steps=0).fit(small[..., :16, :16], fps=5).save("model.pt")
        model, frames = fm.load("model.pt"), small[:16, :, :16, :16]
        return torch.cat([model.forecast(frames, 2).mean, model.track(frames[:3]).mean])

    usual = results()
    torch.set_default_dtype(torch.float64)
    try:
        torch.testing.assert_close(results(), usual)
    finally:
        torch.set_default_dtype(torch.float32)


def test_float32_hardware_gives_the_same_forecast(model, sea, monkeypatch):
    native = model.forecast(sea.frames, 5)
    monkeypatch.setattr("fluidmodel.surface.network.cpu_has", lambda feature: False)
    assert (model.forecast(sea.frames, 5).mean - native.mean).abs().mean() < 0.05 * native.std.mean()
