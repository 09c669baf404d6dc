import math
from functools import partial

import pytest
import torch
from scipy import stats

import fluidmodel as fm

COVARIANCE = torch.tensor([[1.0, 0.6], [0.6, 2.0]], dtype=torch.float64)
MEAN = torch.tensor([1.0, -2.0], dtype=torch.float64)
SAMPLERS = {
    "metropolis": fm.Metropolis,
    "langevin": fm.Langevin,
    "uncorrected": partial(fm.Langevin, corrected=False),
    "hmc": partial(fm.HMC, leapfrogs=4),
}
every_sampler = pytest.mark.parametrize("sampler", SAMPLERS.values(), ids=SAMPLERS)


def gaussian(x):
    offset = x - MEAN.to(x)
    return (offset @ COVARIANCE.inverse().to(x) * offset).sum(1) / 2


def standard_errors(values, truth):
    """How far the mean of (N, B, ...) draws is from the truth. The chains are independent, whatever their memory."""
    means = values.double().mean(0).cpu()
    return ((means.mean(0) - truth) / (means.std(0) / math.sqrt(len(means)))).abs().max()


def gaussian_errors(samples):
    offset = samples - MEAN.to(samples)
    return standard_errors(samples, MEAN), standard_errors(offset[..., None] * offset[..., None, :], COVARIANCE)


@every_sampler
def test_the_moments_of_a_gaussian(sampler, device):
    chains = sampler(gaussian)
    draws = chains.sample(torch.zeros(128, 2, device=device), 300, warmup=300)
    assert max(gaussian_errors(draws.samples)) < 4
    assert draws.acceptance == pytest.approx(chains.target, abs=0.04)


@every_sampler
def test_inference_mode_changes_nothing(sampler):
    def draws():
        prior, start = fm.FieldOfExperts(4, 3), torch.zeros(3, 1, 6, 6)
        weights = torch.linspace(1, 2, 6)
        energies = prior.energy, prior.energy_and_gradient, lambda x: (weights * x * x).sum((1, 2, 3))
        return torch.stack([sampler(energy).sample(start, 5, warmup=3).samples for energy in energies])

    with torch.inference_mode():
        inside, start = draws(), torch.zeros(3, 2)
    assert torch.allclose(inside, draws(), atol=1e-5)
    assert sampler(gaussian).sample(start, 5, warmup=3).samples.any()


def test_that_check_fails_for_long_steps_without_the_correction():
    def errors(corrected):
        chains = fm.Langevin(gaussian, corrected=corrected, step_size=1.2)
        return gaussian_errors(chains.sample(MEAN.repeat(128, 1), 320, warmup=0).samples[20:])[1]

    assert errors(True) < 4 < errors(False)


@every_sampler
def test_the_moments_of_a_skewed_distribution(sampler):
    samples = sampler(lambda x: x.exp() - 3 * x).sample(torch.zeros(128), 300, warmup=300).samples
    truth = stats.loggamma(3)
    assert all(standard_errors(samples**power, truth.moment(power)) < 4 for power in (1, 2, 3))


@pytest.mark.parametrize("scale", [1e-4, 30])
def test_tuning_finds_a_far_scale(scale):
    draws = fm.HMC(lambda x: (x / scale).square().sum(1) / 2, leapfrogs=3).sample(torch.zeros(64, 5), 50)
    assert draws.acceptance == pytest.approx(0.9, abs=0.04)
    assert draws.samples.std() == pytest.approx(scale, rel=0.05)


def test_leapfrog_is_reversible_and_of_second_order():
    start, momentum = torch.randn(2, 8, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    errors = []
    for leapfrogs in (10, 20):
        chains, size = fm.HMC(gaussian, leapfrogs=leapfrogs), torch.tensor(1 / leapfrogs, dtype=torch.float64)
        there, final = chains.integrate(chains.state_at(start), momentum, size)
        torch.testing.assert_close(chains.integrate(there, -final, size)[0].position, start)
        errors.append((there.energy - gaussian(start) + (final**2 - momentum**2).sum(1) / 2).abs().sum())
    assert errors[0] / errors[1] == pytest.approx(4, rel=0.05)


@every_sampler
def test_nan_rejects(sampler):
    samples = sampler(lambda x: x - x.log()).sample(torch.ones(64), 100, warmup=50).samples
    assert samples.min() > 0


@every_sampler
def test_held_coordinates_give_the_conditional(sampler):
    chains = sampler(gaussian, free=torch.tensor([True, False]))
    samples = chains.sample(torch.zeros(128, 2), 200).samples
    assert not samples[..., 1].any()
    assert standard_errors(samples[..., 0], 1 + 0.6 / 2 * 2) < 4


def test_a_given_gradient_replaces_autograd_and_the_seed_decides():
    def run(energy, seed):
        return fm.Langevin(energy).sample(torch.ones(4, 3), 5, warmup=5, thin=2, seed=seed).samples

    given = run(lambda x: (x.detach().square().sum(1) / 2, x), 1)
    torch.testing.assert_close(given, run(lambda x: x.square().sum(1) / 2, 1))
    assert not torch.equal(given, run(lambda x: x.square().sum(1) / 2, 2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fm.HMC(lambda x: x.sum()).sample(torch.ones(3, 2), 1), "one value for each"),
        (lambda: fm.HMC(lambda x: x.log()).sample(-torch.ones(3), 1), "not finite at the start"),
        (lambda: fm.HMC(gaussian).sample(torch.ones(3, 2).long(), 1), "floats"),
        (lambda: fm.Metropolis(gaussian, target=90), "between 0 and 1"),
        (lambda: fm.Langevin(gaussian, step_size=0), "above 0"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(fm.FluidModelError, match=message):
        call()
