import numpy as np
import pytest
import torch
from scipy import ndimage, optimize
from scipy.interpolate import NdBSpline
from torch.nn.functional import conv2d, pad

import fluidmodel as fm
from fluidmodel.core.pyramids import pixel_grid, resized_flow, smoothed
from fluidmodel.flow.data_term import Pair, moved, quadratic
from fluidmodel.flow.settings import POWERS, Settings
from fluidmodel.flow.spatial_term import spatial_term
from fluidmodel.kernels import medians
from fluidmodel.kernels.smoothing import Smoothness
from fluidmodel.kernels.splines import jet_definition, spline_coefficients, spline_jet


def random(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def test_smoothing_is_scipys(device):
    pictures = random(2, 1, 20, 31)
    expected = ndimage.gaussian_filter(pictures.numpy(), 1.3, mode="nearest", truncate=2.5, axes=(2, 3))
    assert np.allclose(smoothed(pictures.to(device), 1.3).cpu(), expected, atol=1e-6)


def test_a_resized_flow_is_in_pixels_of_its_new_size():
    assert resized_flow(torch.ones(1, 2, 10, 20), (30, 10))[0, :, 4, 4].tolist() == pytest.approx([0.5, 3])


@pytest.mark.parametrize("jet", [spline_jet, jet_definition])
@pytest.mark.parametrize("size", [(9, 11), (70, 150)])
def test_a_splines_jet_is_scipys(jet, size, device):
    coefficients, points = random(2, 1, size[0] + 3, size[1] + 3), pixel_grid(*size) + 4 * random(2, 2, *size, seed=1)
    found = jet(coefficients.to(device), points.to(device)).cpu()
    for item in range(2):
        spline = NdBSpline(tuple(np.arange(-3.0, side + 4) for side in size), coefficients[item, 0].numpy(), 3)
        inside = np.clip(points[item].flip(0).movedim(0, 2).numpy(), 0, np.array(size) - 1)
        expected = [spline(inside, nu=orders) for orders in ((0, 0), (0, 1), (1, 0), (0, 2), (1, 1), (2, 0))]
        assert np.allclose(found[item], np.stack(expected), atol=2e-5)


def test_the_spline_passes_through_the_pixels():
    picture = random(1, 1, 20, 30)
    assert torch.allclose(
        spline_jet(spline_coefficients(picture, 0), pixel_grid(20, 30)[None])[:, :1], picture, atol=0.01
    )


@pytest.mark.parametrize("size", [(9, 8), (60, 83)])
def test_the_weighted_median_is_numpys(size, device):
    flow, guide, trust = random(2, 2, *size), random(2, 3, *size, seed=1) / 2, random(2, 1, *size, seed=2).exp()
    offsets = torch.tensor([[0, 0], [0, 1], [-1, 0], [2, -3], [-3, 3], [1, 1], [3, 0]])
    planes = pad(torch.cat([flow, trust, guide], 1), [3] * 4, mode="replicate")
    near = np.stack([np.roll(planes.numpy(), (-y, -x), (2, 3))[..., 3:-3, 3:-3] for y, x in offsets.tolist()])
    weights = near[:, :, 2:3] / (1 + ((near[:, :, 3:] - guide.numpy()) ** 2).sum(2, keepdims=True)) ** 2
    values = near[:, :, :2]
    expected = np.quantile(values, 0.5, axis=0, weights=np.broadcast_to(weights, values.shape), method="inverted_cdf")
    found = medians.weighted_median(flow.to(device), guide.to(device), trust.to(device), offsets).cpu().numpy()
    assert (abs(found - expected) <= np.ptp(values, axis=0) / 2**medians.HALVINGS + 1e-6).all()
    assert np.array_equal(medians.median_definition(planes, offsets, 3), expected)


def system(shape, size, count, groups, power):
    term = Smoothness(random(count, 2, size, size), random(groups, seed=1).exp() / 10, power)
    blocks = random(2, 3, *shape, seed=2).sigmoid() + torch.tensor([1.0, -0.5, 1]).view(3, 1, 1)
    return term, random(2, 2, *shape, seed=3), blocks, random(2, 2, *shape, seed=4)


@pytest.mark.parametrize("power", POWERS.values())
@pytest.mark.parametrize(("size", "count", "groups"), [(2, 8, 1), (3, 7, 7), (5, 18, 6)])
def test_repeated_steps_end_at_the_minimum_that_scipy_finds(size, count, groups, power, device):
    term, flow, blocks, force = system((7, 9), size, count, groups, power)
    term = Smoothness(term.filters / size, term.alphas, power)

    def data_pull(flow):
        return blocks[:, ::2] * flow + blocks[:, 1:2] * flow.flip(1)

    def objective(values):
        flow = torch.from_numpy(values).view(2, 2, 7, 9).requires_grad_()
        half = conv2d(flow, term.filters.double()).square().unflatten(1, (groups, -1)).sum(2) / 2
        penalty = {0: half, 0.5: 2 * (1 + half).sqrt(), 1: half.log1p()}[power]
        energy = (term.alphas.view(-1, 1, 1) * penalty).sum() + (flow * (data_pull(flow) / 2 - force)).sum()
        return float(energy.detach()), torch.autograd.grad(energy, flow)[0].numpy().ravel()

    expected = optimize.minimize(objective, np.zeros(flow.numel()), jac=True, method="L-BFGS-B", tol=1e-14).x
    term = Smoothness(term.filters.to(device), term.alphas.to(device), power)
    for _ in range(25):
        flow = flow + term.step(*(part.to(device) for part in (flow, blocks, force - data_pull(flow))), 30).cpu()
    assert np.allclose(flow.flatten(), expected, atol=1e-3)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(("shape", "size"), [((5, 5), 5), ((90, 101), 3), ((6, 900), 5), ((800, 7), 2)])
def test_the_fused_step_is_the_definitions_iteration_for_iteration(shape, size, threads):
    term, *parts = system(shape, size, 10, 5, 1.0)
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        found = term.step(*parts, 4)
    finally:
        torch.set_num_threads(before)
    assert torch.allclose(found, term.step_definition(*parts, 4), atol=1e-4)
    assert not torch.allclose(found, term.step_definition(*parts, 3), atol=1e-4)


def test_the_same_system_is_solved_for_a_tiny_right_hand_side():
    term, flow, blocks, target = system((12, 14), 3, 6, 3, 1.0)
    x = term.solved(flow, blocks, 1e-8 * target, 100) * 1e8
    image = term.pull(term.precisions(flow), x) + blocks[:, ::2] * x + blocks[:, 1:2] * x.flip(1)
    assert torch.allclose(image, target, atol=5e-3)


def test_the_quadratic_first_order_term_pulls_as_the_laplacian():
    term = spatial_term(Settings(spatial="first_order", spatial_penalty="quadratic", weight=3), None, "cpu")
    flow = random(1, 2, 9, 10)
    expected = -3 * ndimage.laplace(flow.numpy(), axes=(2, 3))
    assert np.allclose(term.pull(term.precisions(flow), flow)[..., 1:-1, 1:-1], expected[..., 1:-1, 1:-1], atol=1e-4)


def test_a_moved_tensor_is_the_same_quadratic():
    constraint, step = random(1, 3, 4, 5), random(1, 2, 4, 5, seed=1)

    def tensor(x, y, t):
        return torch.stack([x * x, x * y, y * y, x * t, y * t, t * t], 1)

    x, y, t = constraint.unbind(1)
    assert torch.allclose(moved(tensor(x, y, t), step), tensor(x, y, t + x * step[:, 0] + y * step[:, 1]), atol=1e-5)


@pytest.mark.parametrize("window", [0, 1.5])
def test_the_data_terms_force_vanishes_at_the_true_flow_and_points_to_it(window):
    x, y = pixel_grid(40, 48)

    def picture(x, y):
        return ((0.5 * x + 0.2 * y).sin() + (0.6 * y - 0.3 * x).cos())[None, None]

    settings, truth = (
        Settings(adapt=False, window=window),
        torch.tensor([1.3, -0.6]).view(1, 2, 1, 1).expand(1, 2, 40, 48),
    )
    pair = Pair(torch.cat([picture(x, y), picture(x - 1.3, y + 0.6)]), settings)
    pair.measure(truth)
    for offset in (torch.zeros(1, 2, 1, 1), torch.tensor([0.05, -0.08]).view(1, 2, 1, 1)):
        blocks, force = (
            part[0, :, 10:-10, 10:-10].sum((1, 2)) for part in quadratic(pair.tensor(truth + offset), settings)
        )
        step = torch.linalg.solve(blocks[[0, 1, 1, 2]].view(2, 2), force)
        assert step.tolist() == pytest.approx((-offset).flatten().tolist(), abs=2e-3)


def test_the_definitions_that_a_gpu_runs_give_the_same_flow(monkeypatch):
    frames = next(fm.synthetic_flows("rigid", 1, width=64, height=48, frames=3, seed=2)).frames
    fused = fm.video_flow(frames)
    monkeypatch.setattr("fluidmodel.kernels.splines_numba.jet", jet_definition)
    monkeypatch.setattr("fluidmodel.kernels.medians_numba.median", lambda *given: medians.median_definition(*given[:3]))
    monkeypatch.setattr(Smoothness, "step", Smoothness.step_definition)
    assert 0 < fm.endpoint_error(fm.video_flow(frames), fused).median() < 0.01
