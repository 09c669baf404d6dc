import numpy as np
import pytest
import scipy.linalg
import torch
from scipy.spatial.distance import cdist

import fluidmodel as fm
from fluidmodel.core import streams
from fluidmodel.kernels import products, products_numba
from fluidmodel.reduction import matrix as matrix_module
from fluidmodel.reduction.experiments import explained_variance
from fluidmodel.reduction.svd import descending_eigh


def with_spectrum(values, rows, columns, seed=0):
    random = np.random.default_rng(seed)
    left, right = (np.linalg.qr(random.normal(size=(size, len(values)))).Q for size in (rows, columns))
    return (left * values) @ right.T, right.T


def exact_pca(frames):
    rows = frames.flatten(1).numpy() / 255
    _, values, right = np.linalg.svd(rows - rows.mean(0), full_matrices=False)
    return values**2 / (len(rows) - 1), right


def sine(first, second):
    return np.sin(scipy.linalg.subspace_angles(first.double().cpu().numpy().T, second.T).max())


@pytest.fixture(scope="module")
def frames(sea):
    return sea.frames[:, :, :31, :41]


@pytest.fixture(scope="module")
def oracle(frames):
    return exact_pca(frames)


@pytest.fixture
def small_cache(monkeypatch):
    for module in (streams, matrix_module):
        monkeypatch.setattr(module, "CACHE_BYTES", 200_000)


class Stream:
    """Hands out one buffer again and again, as a reader may."""

    def __init__(self, frames):
        self.frames, self.passes = frames, 0

    def __iter__(self):
        self.passes += 1
        buffer = torch.empty_like(self.frames[:37])
        for block in self.frames.split(37):
            yield buffer[: len(block)].copy_(block)


@pytest.mark.parametrize("units", [True, False])
@pytest.mark.parametrize("shape", [(5, 7), (160, 3001), (3, products.MAX_TERMS)])
def test_byte_gram_is_exact(shape, units, device, monkeypatch):
    if not units:
        monkeypatch.setattr(products, "has_byte_units", lambda device: False)
    rows = torch.randint(256, shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    rows[0] = 0  # the largest possible sum
    whole = rows.numpy().astype(np.int64)
    gram = products.byte_gram([rows.to(device), rows[:, :3].to(device)], len(rows), device)
    assert np.array_equal(gram.cpu(), whole @ whole.T + whole[:, :3] @ whole[:, :3].T)


@pytest.mark.parametrize(("rows", "others", "terms"), [(1, 1, 1), (7, 51, 2065), (10, 97, 9001), (2, 3, 2**16)])
def test_the_16_bit_kernel_is_exact(rows, others, terms):
    generator = torch.Generator().manual_seed(0)
    first, second = (torch.randint(-128, 128, (count, terms), generator=generator) for count in (rows, others))
    first[0] = second[0] = -128
    assert torch.equal(products_numba.product(first.char(), second.char()).long(), first @ second.T)


def test_byte_weighted_sums_keep_float_precision():
    generator = torch.Generator().manual_seed(0)
    rows = torch.randint(256, (300, 5000), dtype=torch.uint8, generator=generator)
    weights = torch.randn(4, 300, generator=generator).double() * torch.tensor([[1e-6], [1], [1e6], [0]])
    exact = weights @ rows.double()
    error = (products.byte_weighted_sums(weights, rows) - exact).abs().amax(1)
    assert (error <= 1e-5 * exact.abs().amax(1)).all()


@pytest.mark.parametrize("shape", [(80, 500), (500, 80)])
@pytest.mark.parametrize(("dtype", "decades"), [(torch.float32, 3), (torch.float64, 9)])
def test_randomized_svd_recovers_a_known_factorisation(shape, dtype, decades, device):
    values = np.logspace(0, -decades, 8)
    matrix, right = with_spectrum(values, *shape)
    U, S, Vh = fm.randomized_svd(torch.tensor(matrix, dtype=dtype, device=device), 8)
    assert (S.dtype, Vh.device.type) == (dtype, device.type)
    np.testing.assert_allclose(S.cpu(), values, rtol=1e-3)
    np.testing.assert_allclose((U * S @ Vh).cpu(), matrix, atol=1e-6)
    assert sine(Vh, right) < 1e-3
    assert (U.amax(0) >= -U.amin(0)).all()


@pytest.mark.parametrize("as_bytes", [True, False])
def test_a_slow_decay_needs_power_iterations(as_bytes):
    matrix, _ = with_spectrum(np.arange(1, 101) ** -0.5, 100, 900)
    matrix = (matrix * 3000 + 128).clip(0, 255).astype(np.uint8 if as_bytes else np.float32)
    right = np.linalg.svd(matrix.astype(float), full_matrices=False).Vh[:3]
    assert sine(fm.randomized_svd(matrix, 3)[2], right) < 1e-3
    assert sine(fm.randomized_svd(matrix, 3, n_iter=0)[2], right) > 0.1


def test_randomized_svd_is_seeded_and_leaves_the_global_generator(frames):
    before = torch.get_rng_state()
    one, same, other = (fm.randomized_svd(frames, 3, n_iter=0, seed=seed)[2] for seed in (1, 1, 2))
    assert torch.equal(one, same)
    assert not torch.allclose(one, other, atol=1e-4)
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize("solver", ["auto", "randomized"])
@pytest.mark.parametrize("form", ["bytes", "float", "words", "numpy", "list"])
def test_pca_matches_a_dense_svd(frames, oracle, solver, form, device):
    data = {
        "bytes": frames.to(device),
        "float": frames.to(device) / 255,
        "words": frames.numpy().astype(np.uint16) * 257,
        "numpy": frames.numpy()[::-1],
        "list": list(frames.to(device).split(50)),
    }[form]
    pca = fm.PCA(6, solver=solver, n_iter=12).to(device).fit(data)
    variances, right = oracle
    np.testing.assert_allclose(pca.eigenvalues.cpu(), variances[:6], rtol=1e-4)
    np.testing.assert_allclose(pca.mean.cpu(), (frames / 255).mean(0), atol=1e-5)
    np.testing.assert_allclose((pca.components @ pca.components.T).cpu(), np.eye(6), atol=1e-4)
    assert sine(pca.components, right[:6]) < 1e-3
    np.testing.assert_allclose(pca.transform(data).cpu(), pca.embedding.cpu(), atol=2e-3)


@pytest.mark.usefixtures("small_cache")
@pytest.mark.parametrize("solver", ["gram", "randomized"])
def test_pca_of_a_stream_larger_than_memory(frames, oracle, solver, device):
    stream = Stream(frames)
    pca = fm.PCA(6, solver=solver, n_iter=12).to(device).fit(stream)
    assert stream.passes > 3
    assert sine(pca.components, oracle[1][:6]) < 1e-3


def test_a_short_stream_is_read_once(frames, oracle):
    stream = Stream(frames)
    assert sine(fm.PCA(6).fit(stream).components, oracle[1][:6]) < 1e-4
    assert stream.passes == 1


def test_pca_of_many_rows_takes_the_byte_path():
    frames = fm.synthetic_sea(60, fps=5, width=32, gray=True).frames
    assert sine(fm.PCA(6).fit(frames).components, exact_pca(frames)[1][:6]) < 1e-4


@pytest.mark.parametrize("solver", ["auto", "randomized"])
def test_components_past_the_rank_stay_orthonormal(frames, solver):
    pca = fm.PCA(5, solver=solver).fit(frames[[0, 50] * 10])
    np.testing.assert_allclose(pca.components @ pca.components.T, np.eye(5), atol=1e-4)
    np.testing.assert_allclose(pca.inverse_transform(pca.transform(frames[:1])), frames[:1] / 255, atol=1e-4)


@pytest.mark.parametrize("angle", [1e-9, 1e-4, 0.5, np.pi / 2])
def test_subspace_distance_is_the_sine_of_a_known_angle(angle, device):
    _, axes = with_spectrum(np.ones(4), 4, 40)
    turned = np.stack([axes[0], axes[1], np.cos(angle) * axes[2] + np.sin(angle) * axes[3]])
    mixed = torch.tensor([[2.0, 1, 0], [0, 1, 1], [1, 0, 3]]).double() @ torch.tensor(turned)
    assert fm.subspace_distance(axes[:3], mixed.to(device)) == pytest.approx(np.sin(angle), rel=1e-5)


@pytest.mark.parametrize(
    ("basis", "message"), [(torch.eye(9, 3), "Transpose"), (torch.ones(2, 9), "dependent"), (torch.eye(2, 8), "size")]
)
def test_subspace_distance_refuses(basis, message):
    with pytest.raises(fm.FluidModelError, match=message):
        fm.subspace_distance(basis, torch.eye(2, 9))


@pytest.mark.parametrize("epsilon", ["median", "max", 9.0])
@pytest.mark.parametrize("as_bytes", [True, False])
def test_diffusion_map_matches_the_unsymmetric_problem(frames, epsilon, as_bytes, device):
    train, new = frames[:101], frames[101:120]
    rows = train.flatten(1).numpy() / 255
    distances = cdist(rows, rows, "sqeuclidean")
    apart = np.sort(distances[distances > 0])
    bandwidth = {"median": apart[(len(apart) - 1) // 2], "max": apart[-1]}.get(epsilon, epsilon)
    kernel = np.exp(-distances / bandwidth)
    values, vectors = np.linalg.eig(kernel / kernel.sum(1, keepdims=True))
    order = np.argsort(-values.real)[1:5]
    values, vectors = values.real[order], vectors.real[:, order]
    vectors /= np.sqrt(kernel.sum(1) @ vectors**2 / kernel.sum())
    vectors *= np.sign(vectors[np.abs(vectors).argmax(0), range(4)])
    outward = np.exp(-cdist(new.flatten(1).numpy() / 255, rows, "sqeuclidean") / bandwidth)

    dmap = fm.DiffusionMap(4, epsilon=epsilon, t=2).fit((train if as_bytes else train / 255).to(device))
    np.testing.assert_allclose(dmap.eigenvalues.cpu(), values, atol=1e-7 if as_bytes else 1e-6)  # float32 sums
    close = {"atol": 1e-3 * values[0] ** 2}
    np.testing.assert_allclose(dmap.embedding.cpu(), vectors * values**2, **close)
    np.testing.assert_allclose(dmap.transform(train), vectors * values**2, **close)
    np.testing.assert_allclose(dmap.transform(new), outward @ vectors * values / outward.sum(1)[:, None], **close)


def test_all_diffusion_coordinates_give_the_frames_back(frames):
    dmap = fm.DiffusionMap(19).fit(frames[::12])
    np.testing.assert_allclose(dmap.inverse_transform(dmap.embedding), frames[::12] / 255, atol=1e-4)


@pytest.mark.parametrize("tied", [False, True])
def test_a_few_eigenpairs_of_a_large_matrix(tied):
    turn = torch.randn(700, 1, generator=torch.Generator().manual_seed(0)).double()
    mirror = torch.eye(700).double() - 2 * turn @ turn.T / turn.square().sum()
    symmetric = mirror if tied else mirror * torch.linspace(0, 1, 700).double() @ mirror
    values, vectors = descending_eigh(symmetric, 3)
    assert values.tolist() == pytest.approx([1] * 3 if tied else [1, 698 / 699, 697 / 699])
    torch.testing.assert_close(symmetric @ vectors, vectors * values)


def test_a_frame_far_from_all_others_has_finite_coordinates(frames):
    assert fm.DiffusionMap(3, epsilon=0.5).fit(frames).transform(frames[:1] * 0).isfinite().all()


@pytest.mark.parametrize("kind", [fm.PCA, fm.DiffusionMap])
class TestEveryReducer:
    def test_state_dict_and_devices(self, kind, frames, device):
        fitted, fresh = kind(3).fit(frames), kind(3)
        fresh.load_state_dict(fitted.state_dict())
        np.testing.assert_allclose(fresh.to(device).transform(frames[:5]), fitted.transform(frames[:5]), atol=1e-4)

    def test_explained_variance_is_that_of_the_reconstruction(self, kind, frames):
        reducer, later = kind(5).fit(frames[:150]), frames[150:] / 255
        error = (reducer.inverse_transform(reducer.transform(later)) - later).square().sum()
        share = 1 - error / (later - reducer.mean).square().sum()
        assert float(explained_variance(reducer, later, reducer.mean)[-1]) == pytest.approx(float(share), abs=1e-4)

    def test_refusals(self, kind, frames):
        cases = {
            "at least 4 frames": lambda: kind(3).fit(frames[:3]),
            "the same": lambda: kind(3).fit(frames[[0] * 9]),
            "NaN": lambda: kind(3).fit(frames / 0 * 0),
            "more than once": lambda: kind(3).fit(iter([frames])),
            "no frames": lambda: kind(3).fit([]),
            "not been fitted": lambda: kind(3).transform(frames),
            "same size": lambda: kind(3).fit(frames).transform(frames[..., 1:]),
            "n_components": lambda: kind(0),
        }
        for message, call in cases.items():
            with pytest.raises(fm.FluidModelError, match=message):
                call()
