from dataclasses import replace

import numpy as np
import pytest
import torch

import fluidmodel as fm
from fluidmodel.training import loop

SMALL_CD = fm.ContrastiveDivergence(steps=6, batch=8, crop=9, n_crops=50, leapfrogs=3, persistent=True)
SMALL_SOLVER = fm.ThroughSolver(steps=6, batch=2, crop=16)


@pytest.fixture(scope="module")
def known():
    """A field, and samples of it: 600 to train on and 300 fresh ones. The outer ring, which few patches see, is cut."""
    field = fm.FieldOfExperts(6, 3, seed=7)
    field.log_alphas.data = torch.tensor([1.2, 0.5, 0.8, 0.4, 1.0, 0.6]).log()
    ring = torch.ones(15, 15, dtype=torch.bool)
    ring[1:-1, 1:-1] = False
    samples = fm.Gibbs(field, free=~ring).sample(torch.full((300, 1, 15, 15), 0.5), 3, warmup=8, thin=4).samples
    return field, samples[:2, ..., 2:-2, 2:-2].flatten(0, 1), samples[2, ..., 2:-2, 2:-2]


@pytest.mark.parametrize(
    "method",
    [
        fm.ContrastiveDivergence(steps=300, batch=64, crop=11, leapfrogs=10),
        fm.ContrastiveDivergence(steps=300, batch=64, crop=11, sampler="langevin", k=10, persistent=True),
    ],
    ids=["cd", "persistent"],
)
def test_training_recovers_a_known_field(known, method, device):
    truth, data, fresh = known

    def correlation(prior):
        return np.corrcoef(prior.energy(fresh).detach(), truth.energy(fresh).detach())[0, 1]

    prior = fm.FieldOfExperts(6, 3, seed=1)
    before = correlation(prior)
    after = correlation(fm.train_prior(prior.to(device), data, method).cpu())
    print(f"correlation {before:.3f} before, {after:.3f} after")
    assert before < 0.9
    assert after > 0.95


def test_training_through_the_solver_improves_denoising(sea, device):
    checks = []
    prior = fm.FieldOfExperts(12, 5, group_size=2, adaptive=True).to(device)
    fm.train_prior(prior, sea.frames[:64], fm.ThroughSolver(steps=40, batch=4, crop=24), on_check=checks.append)
    assert checks[-1].psnr > checks[0].psnr + 0.5


@pytest.mark.parametrize(
    ("settings", "method"),
    [
        ({}, SMALL_CD),
        ({"channels": 3}, replace(SMALL_CD, sampler="metropolis", persistent=False)),
        ({"group_size": 2}, replace(SMALL_CD, sampler="gibbs", n_crops=None)),
        ({"frames": 2}, SMALL_CD),
        ({"adaptive": True}, SMALL_SOLVER),
        ({"adaptive": True, "frames": 2}, SMALL_SOLVER),
    ],
)
def test_resuming_is_exact(settings, method, sea, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_CHECK_EVERY", 3)
    monkeypatch.setattr(loop, "_VALIDATION_VALUES", 1)
    whole = fm.FieldOfExperts(4, 3, **settings)

    def keep(check):
        whole.save(tmp_path / f"{check.step}.pt")
        check.examples()

    fm.train_prior(whole, sea, method, on_check=keep)
    resumed = fm.load(tmp_path / "3.pt")
    assert not torch.equal(resumed.weights, whole.weights)
    fm.train_prior(resumed, sea, method, resume=True)
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)
    with pytest.raises(fm.FluidModelError, match="another data set"):
        fm.train_prior(resumed, sea.frames.flip(2), method, resume=True)


@pytest.mark.parametrize("method", [replace(SMALL_CD, rate=1e4, steps=40), replace(SMALL_SOLVER, rate=1e3, steps=40)])
def test_divergence_stops_and_keeps_the_last_good_weights(method, sea):
    prior = fm.FieldOfExperts(4, 3, adaptive=isinstance(method, fm.ThroughSolver))
    before = prior.weights.detach().clone()
    with pytest.raises(fm.FluidModelError, match=r"diverged at step \d+.*as it was at step 0"):
        fm.train_prior(prior, sea.frames[:20], method)
    assert torch.equal(prior.weights, before)


def test_flow_fields_and_pictures_of_several_sizes_train():
    generator = torch.Generator().manual_seed(0)
    fields = [torch.randn(2, 12 + size, 20, generator=generator).cumsum(2) for size in range(4)]
    prior = fm.FieldOfExperts(4, 3, channels=2)
    before = prior.energy(fields[0][None])
    assert fm.train_prior(prior, fields, SMALL_CD, steps=60).energy(fields[0][None]) < 0.8 * before


@pytest.mark.parametrize(
    ("data", "method", "message"),
    [
        (torch.full((4, 1, 20, 20), torch.nan), SMALL_CD, "NaN"),
        (torch.zeros(4, 1, 20, 20), SMALL_CD, "blank"),
        (torch.rand(4, 1, 20, 20) * 255, SMALL_CD, "0..1"),
        (torch.rand(4, 1, 8, 20), SMALL_CD, "holds a crop of 9 × 9"),
        ([], SMALL_CD, "No training picture"),
        (torch.rand(4, 1, 20, 20), replace(SMALL_CD, crop=4), "no pixel inside"),
        (torch.rand(4, 1, 20, 20), replace(SMALL_CD, sampler="nuts"), "one of hmc"),
        (torch.rand(4, 1, 20, 20), SMALL_SOLVER, "needs an adaptive field"),
    ],
)
def test_bad_input(data, method, message):
    with pytest.raises(fm.FluidModelError, match=message):
        fm.train_prior(fm.FieldOfExperts(4, 3), data, method)
