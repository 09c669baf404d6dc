import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view

from fluidmodel.kernels.experts import Experts

# The clips (B, C, T, H, W), the filters (K, frames, height, width), groups, terms, and whether each item has its own.
CASES = {
    "field": ((2, 1, 1, 17, 23), (24, 1, 5, 5), 24, 1, False),
    "one patch each": ((9, 1, 1, 4, 4), (7, 1, 4, 4), 7, 1, False),
    "colour, pooled": ((3, 3, 1, 9, 70), (13, 1, 3, 2), 5, 3, True),
    "space and time": ((2, 2, 5, 8, 9), (18, 3, 3, 3), 20, 2, True),
}


def problem(shape, filters, groups, terms, each, seed=0):
    generator = torch.Generator().manual_seed(seed)
    count, *sides = filters
    alphas, scales = torch.rand(2, shape[0] if each else 1, groups, terms, generator=generator)
    pooling = torch.eye(count) if groups == count else torch.rand(groups, count, generator=generator)
    filters = torch.randn(count, shape[1], *sides, generator=generator)
    return Experts(filters, pooling, alphas - 0.2, 30 * scales), torch.rand(shape, generator=generator)


def patch_by_patch(experts, x):
    filters, pooling, alphas, scales = (tensor.double().numpy() for tensor in experts.tensors)
    x = x.double().numpy()
    energies, gradient = np.zeros(len(x)), np.zeros_like(x)
    for item, clip in enumerate(x):
        alpha, scale = alphas[item % len(alphas)], scales[item % len(scales)]
        patches = sliding_window_view(clip, filters.shape[1:])[0]
        for corner in np.ndindex(patches.shape[:3]):
            responses = np.tensordot(filters, patches[corner], 4)
            half = scale * (pooling @ responses**2)[:, None] / 2
            energies[item] += (alpha * np.log1p(half)).sum()
            weights = (alpha * scale / (1 + half)).sum(1) @ pooling * responses
            place = (slice(first, first + side) for first, side in zip(corner, filters.shape[2:], strict=True))
            gradient[item, :, *place] += np.tensordot(weights, filters, 1)
    return torch.from_numpy(energies), torch.from_numpy(gradient)


def assert_matches(found, expected, tolerance=2e-5):
    for one, other in zip(found, expected, strict=True):
        torch.testing.assert_close(one.double().cpu(), other, rtol=0, atol=tolerance * float(other.abs().max()))


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_the_definition_and_the_fused_loop(case, device, monkeypatch):
    monkeypatch.setattr("fluidmodel.kernels.experts._BAND_RESPONSES", 5000)
    experts, x = problem(*case)
    expected = patch_by_patch(experts, x)
    assert_matches(experts.to(device).energy_and_gradient(x.double().to(device)), expected, 1e-7)
    assert_matches(experts.to(device).energy_and_gradient(x.to(device)), expected)


@pytest.mark.parametrize("seed", range(12))
def test_any_shape(seed, device):
    items, channels, count, groups, *sides = np.random.default_rng(seed).integers(1, [5, 4, 30, 9, 3, 8, 8]).tolist()
    extra = np.random.default_rng(seed).integers(0, [3, 60, 90])
    experts, x = problem((items, channels, *(extra + sides).tolist()), (count, *sides), groups, 2, seed % 2, seed)
    strided = x.mT.contiguous().mT.to(device)
    assert_matches(experts.to(device).energy_and_gradient(strided), experts.energy_and_gradient(x.double()))


def test_nan_stays_in_its_item(device):
    experts, x = problem(*CASES["one patch each"])
    x[4, 0, 0, 0, 0] = torch.nan
    energy, gradient = experts.to(device).energy_and_gradient(x.to(device))
    assert energy.isnan().tolist() == gradient.isnan().flatten(1).any(1).tolist() == [item == 4 for item in range(9)]


def in_new_process(program, tmp_path, **environment):
    """The results of `program(experts, x)` on every case."""
    torch.save([(experts.tensors, x) for experts, x in (problem(*case) for case in CASES.values())], tmp_path / "in.pt")
    script = f"import torch\n{program}\ntorch.save([run(*case) for case in torch.load('in.pt')], 'out.pt')"
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path, env=os.environ | environment)
    return torch.load(tmp_path / "out.pt")


@pytest.mark.skipif(sys.platform != "linux", reason="Triton is for Linux")
def test_triton_in_its_interpreter(tmp_path):
    program = """
from fluidmodel.kernels.experts_triton import TritonKernel
run = lambda tensors, x: TritonKernel(*tensors)(x)
"""
    for found, case in zip(in_new_process(program, tmp_path, TRITON_INTERPRET="1"), CASES.values(), strict=True):
        assert_matches(found, patch_by_patch(*problem(*case)))


@pytest.mark.skipif(sys.platform != "linux", reason="Triton is for Linux")
def test_triton_compiles_for_a_small_gpu():
    """The interpreter accepts code that the compiler refuses."""
    import triton
    from triton.backends.compiler import GPUTarget

    from fluidmodel.kernels.experts_triton import OPTIONS, _run

    fixed = {"TAPS": 81, "FILTERS": 128, "GROUPS": 32, "TERMS": 3, "PATCH_BLOCK": 64, "TAP_BLOCK": 32, "rows": 1}
    kinds = ["*fp32"] * 3 + ["*i64"] + ["*fp32"] * 3 + ["i32"] * 13
    signature = dict(zip(_run.arg_names, kinds, strict=True)) | dict.fromkeys(fixed, "constexpr")
    source = triton.compiler.ASTSource(_run, signature, fixed)
    assert 0 < triton.compile(source, GPUTarget("cuda", 86, 32), OPTIONS).metadata.shared <= 99 * 1024


def test_threads_share_the_work_and_keep_torchs_setting(tmp_path):
    program = """
from fluidmodel.kernels.experts import Experts
torch.set_num_threads(3)
def run(tensors, x):
    result = Experts(*tensors).energy_and_gradient(x.repeat(1, 1, 1, 12, 1))
    assert torch.get_num_threads() == 3
    return result
"""
    for found, case in zip(in_new_process(program, tmp_path, NUMBA_NUM_THREADS="4"), CASES.values(), strict=True):
        experts, x = problem(*case)
        assert_matches(found, experts.energy_and_gradient(x.repeat(1, 1, 1, 12, 1).double()))
