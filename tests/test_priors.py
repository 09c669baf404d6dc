import numpy as np
import pytest
import torch
from scipy import signal, stats
from test_samplers import standard_errors

import fluidmodel as fm


def random(*shape, seed=0):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed))


def foe_text(filters, alphas, order=None):
    side = filters.shape[-1]
    order = np.arange(side**2) if order is None else order
    rows = [[side, len(filters)], order % side, order // side, alphas, *filters.reshape(len(filters), -1)[:, order]]
    return "\n".join(" ".join(map(str, row)) for row in rows) + "\n"


def roth_and_black(image, filters, alphas):
    responses = (signal.correlate2d(image, one, "valid") for one in filters)
    return sum(alpha * np.log1p(response**2 / 2).sum() for alpha, response in zip(alphas, responses, strict=True))


def test_the_energy_is_roth_and_blacks(device):
    prior, images = fm.FieldOfExperts(6, 3).to(device), random(2, 1, 8, 11)
    filters, alphas = prior.filters.detach().cpu()[:, 0].numpy(), prior.alphas.detach().cpu().numpy()
    assert np.abs(filters.sum((1, 2))).max() < 1e-4
    expected = [roth_and_black(image[0].double().numpy(), filters, alphas) for image in images]
    assert prior.energy(images.double().to(device)).tolist() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("settings", "shape"),
    [
        ({}, (2, 1, 9, 8)),
        ({"n_filters": 40}, (3, 1, 5, 5)),  # an over-complete product of experts
        ({"channels": 2, "group_size": 4}, (2, 2, 9, 8)),
        ({"adaptive": True, "group_size": 2}, (2, 3, 9, 8)),  # a grey field on colour
        ({"frames": 3, "channels": 3}, (2, 4, 3, 9, 8)),
    ],
)
def test_the_gradient_is_the_energys_slope_and_brightness_is_free(settings, shape):
    prior, x, direction = fm.FieldOfExperts(**settings), random(*shape).double(), random(*shape, seed=1).double() - 0.5
    sigma = torch.linspace(10, 40, len(x))
    slope = (prior.energy(x + 1e-6 * direction, sigma) - prior.energy(x - 1e-6 * direction, sigma)) / 2e-6
    found = (prior.gradient(x.float(), sigma) * direction).flatten(1).sum(1)
    torch.testing.assert_close(found, slope.detach(), rtol=2e-3, atol=0)
    torch.testing.assert_close(prior.energy(x + 0.3, sigma), prior.energy(x, sigma), rtol=1e-4, atol=0)


def test_bytes_and_numpy_are_the_same_pictures():
    prior, images = fm.FieldOfExperts(), (255 * random(2, 1, 9, 9)).byte()
    torch.testing.assert_close(prior.gradient(images.numpy()), prior.gradient(images / 255))


@pytest.mark.parametrize("seed", range(3))
def test_a_foe_file_in_any_order_of_offsets(seed, tmp_path):
    generator = np.random.default_rng(seed)
    filters, alphas = generator.normal(size=(4, 3, 3)), generator.uniform(0.01, 1, 4)
    text = foe_text(filters, alphas, generator.permutation(9))
    text = [text, "\ufeff" + text.replace("\n", "\r\n\r\n"), text.replace(" ", "\t").upper()][seed]
    (tmp_path / "a.FOE").write_text(text, newline="")
    fm.load_prior(tmp_path / "a.FOE").save(tmp_path / "prior.pt")
    image = (255 * random(1, 1, 7, 9)).byte()
    expected = roth_and_black(image[0, 0].double().numpy(), filters, alphas)
    assert fm.load(tmp_path / "prior.pt").energy(image).item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n", "must start with"),
        ("2.5 1", "must start with"),
        ("99999 99999", "and it has 2"),
        ("2 1 0 1 0 1 0 0 1 1 0.5 1 -1 1", "take 15 numbers, and it has 14"),
        ("2 1 0 1 0 1 0 0 1 1\n0,5 1 -1 1 -1", "line 2 has '0,5'"),
        ("2 1 0 1 0 1 0 0 1 1 0.5 1 -1 nan -1", "'nan'"),
        ("2 1 0 1 0 0 0 0 1 1 0.5 1 -1 1 -1", "offsets"),
        ("2 1 0 1 0 1 0 0 1 1 -0.5 1 -1 1 -1", "above 0"),
    ],
)
def test_a_malformed_foe_file(text, message, tmp_path):
    (tmp_path / "bad.foe").write_text(text)
    with pytest.raises(fm.FluidModelError, match=message):
        fm.load_prior(tmp_path / "bad.foe")


def complete_product(alpha):
    """Three experts on 2 × 2 patches. Their responses are independent, and each is a Student t."""
    prior = fm.FieldOfExperts(3, 2, seed=1)
    prior.log_alphas.data.fill_(np.log(alpha))
    return prior, stats.t(2 * alpha - 1, scale=np.sqrt(2 / (2 * alpha - 1)))


@pytest.mark.parametrize("name", ["gibbs", "hmc"])
def test_samples_of_a_product_have_student_t_responses(name, device):
    prior, truth = complete_product(4.0)
    prior.to(device)
    sampler = fm.Gibbs(prior) if name == "gibbs" else fm.HMC(prior.energy_and_gradient, leapfrogs=8)
    samples = sampler.sample(torch.zeros(128, 1, 2, 2, device=device), 120, warmup=60).samples
    responses = samples.flatten(2) @ prior.filters.detach().flatten(1).T
    assert standard_errors(responses, 0) < 4
    assert standard_errors(responses**2, truth.var()) < 4
    assert standard_errors(responses.abs() > 1.5, 2 * truth.sf(1.5)) < 4


def test_gibbs_with_small_alphas_and_held_pixels_matches_quadrature():
    prior, image = fm.FieldOfExperts(24, 3, group_size=2), 0.1 * random(1, 1, 5, 5)
    prior.log_alphas.data.fill_(np.log(0.04))
    free = torch.arange(25).view(5, 5) == 12
    values = torch.linspace(-2, 2, 8001).double()
    density = (-prior.energy(image.double().where(~free, values.view(-1, 1, 1, 1))).detach()).softmax(0)
    samples = fm.Gibbs(prior, free=free).sample(image.expand(128, -1, -1, -1), 100).samples
    assert torch.equal(samples[..., ~free], image[..., ~free].expand(100, 128, 1, -1))
    for power in (1, 2):
        assert standard_errors(samples[..., 2, 2] ** power, density @ values**power) < 4


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fm.FieldOfExperts(10, group_size=4), "multiple of"),
        (lambda: fm.FieldOfExperts(10**6), "past the limit"),
        (lambda: fm.FieldOfExperts(size=0), "size"),
        (lambda: fm.FieldOfExperts().energy(torch.rand(1, 1, 4, 9)), "smaller than"),
        (lambda: fm.FieldOfExperts().energy(torch.rand(1, 9, 9)), "a batch of images"),
        (lambda: fm.FieldOfExperts().gradient(torch.full((1, 1, 9, 9), torch.nan)), "NaN"),
        (lambda: fm.FieldOfExperts().energy(torch.rand(1, 2, 9, 9)), "channels=1"),
        (lambda: fm.load_prior("natural").energy(torch.rand(1, 1, 9, 9), sigma=0), "above 0"),
        (lambda: fm.Gibbs(fm.load_prior("natural")), "HMC"),
        (lambda: fm.load_prior("nature"), "natural, water"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(fm.FluidModelError, match=message):
        call()
