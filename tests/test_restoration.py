import numpy as np
import pytest
import torch
from conftest import noisy, psnr, scene
from scipy import interpolate, ndimage, optimize

import fluidmodel as fm
from fluidmodel.core import memory
from fluidmodel.core.solvers import Curvature, minimise
from fluidmodel.core.tiles import tiles, windows
from fluidmodel.kernels.experts import Experts
from fluidmodel.restoration import inputs
from fluidmodel.restoration.moments import moments


def best_blur(pictures, clean, axes):
    blurs = (ndimage.gaussian_filter(pictures.numpy(), width, axes=axes) for width in np.arange(0.4, 3, 0.2))
    return max(psnr(torch.from_numpy(blur), clean) for blur in blurs)


def holes(shape, share, seed=0):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed)) < share


@pytest.fixture(scope="module")
def waves():
    return fm.synthetic_sea(4, fps=12, width=48, height=40, peak_period=4.0, gray=True, seed=2).frames / 255


def test_the_solver_agrees_with_scipy_on_each_item():
    def objective(x):
        return torch.tensor(optimize.rosen(x.T)), torch.tensor(np.array([optimize.rosen_der(row) for row in x]))

    start = torch.tensor([[0.5, 0.2, 0.8], [1.3, 1.5, 0.7]], dtype=torch.float64)
    found = minimise(lambda x: objective(x.numpy()), start, 80, Curvature(torch.tensor(1e-3)))[0]
    for row, first in zip(found, start, strict=True):
        assert row.tolist() == pytest.approx(optimize.minimize(optimize.rosen, first).x, abs=1e-3)


@pytest.mark.parametrize("seed", range(20))
def test_tiles_and_windows_cover_everything_once(seed):
    height, width, most, margin, block = np.random.default_rng(seed).integers(1, [300, 300, 9000, 5, 9]).tolist()
    picture, seen = torch.arange(height * width).view(height, width), torch.zeros(height, width)
    for tile in tiles(height, width, most + 500, margin):
        assert torch.equal(picture[tile.outer][tile.kept], picture[tile.inner])
        assert picture[tile.outer].numel() <= 1.2 * (most + 500)
        seen[tile.inner] += 1
    assert (seen == 1).all()
    runs = list(windows(picture.split(block), 4 * margin, margin))
    assert torch.equal(torch.cat([run[kept] for run, kept in runs]), picture)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("sigma", [5, 25, 50])
def test_denoising_beats_the_best_blur_and_has_converged(sigma, channels, device):
    clean = scene(channels=channels)
    image = noisy(clean, sigma)
    result = fm.denoise(image.to(device), sigma)
    assert (result.shape, result.device.type) == (clean.shape, device.type)
    assert psnr(result, clean) > best_blur(image, clean, (1, 2)) + 0.5
    assert psnr(fm.denoise(image, sigma, iterations=120), clean) == pytest.approx(psnr(result, clean), abs=0.15)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("sigma", [5, 15, 40])
def test_sigma_is_estimated(sigma, channels):
    assert fm.estimate_sigma(noisy(scene(128, 128, channels), sigma)) == pytest.approx(sigma, rel=0.05, abs=0.6)


def test_types_and_batches_give_the_same_picture():
    image = (255 * noisy(scene(), 20).clamp(0, 1)).round().byte()
    expected = fm.denoise(image / 255)
    for same in (image, image.numpy().astype(np.uint16) * 257, image.double() / 255, image.expand(3, -1, -1)):
        torch.testing.assert_close(fm.denoise(same)[:1], expected, atol=2e-3, rtol=0)
    assert torch.equal(fm.denoise(torch.stack([image.flip(1), image]))[1], fm.denoise(image))


def test_clipped_noise_leaves_black_black():
    dark = torch.full((1, 64, 64), 0.02)
    saved = noisy(dark, 40).clamp(0, 1)
    assert saved.mean() > 0.07
    assert fm.denoise(saved, 40).mean() == pytest.approx(0.02, abs=0.008)


@pytest.mark.parametrize("level", [0.0, 0.4, 1.0])
def test_a_blank_picture_stays(level):
    blank = torch.full((1, 20, 20), level)
    for result in (fm.denoise(blank), fm.denoise(blank, 25), fm.inpaint(blank, holes((20, 20), 0.5))):
        torch.testing.assert_close(result, blank, atol=1e-3, rtol=0)


def test_tiles_and_windows_leave_no_seams(waves, monkeypatch):
    image, frames, mask = noisy(scene(150, 150), 25), noisy(waves[:40], 25), holes((150, 150), 0.5)

    def results():
        return fm.denoise(image, 25), fm.inpaint(scene(150, 150), mask), fm.denoise_video(frames, 25)

    whole = results()
    monkeypatch.setattr(inputs, "_TILE_VALUES", 100**2)
    monkeypatch.setattr(inputs, "_MOST_WINDOW", 16)
    for one, other in zip(whole, results(), strict=True):
        assert 48 < psnr(one, other) < 200


def test_video_gains_from_its_neighbouring_frames(waves, device):
    clean = waves[:12]
    frames = noisy(clean, 25)
    together = psnr(fm.denoise_video(frames.to(device)), clean)
    assert together > psnr(fm.denoise(frames, 25), clean) + 1
    assert together > best_blur(frames, clean, (0, 2, 3))


def test_repeated_frames_count_once_and_keep_what_moves_on_them(waves):
    frames = noisy(waves[:8], 25)
    repeated = noisy(frames.repeat_interleave(3, 0), 1, seed=1)
    repeated[4, :, 30, 9] = 1
    result = fm.denoise_video(repeated, 25)
    assert psnr(result[2::3], waves[:8]) == pytest.approx(psnr(fm.denoise_video(frames, 25), waves[:8]), abs=0.1)
    assert result[4, 0, 30, 9] > result[3, 0, 30, 9] + 0.3


@pytest.mark.parametrize("count", [1, 2, 5])
def test_a_short_clip_is_no_worse_than_its_images(count, waves):
    clean = waves[:count]
    assert psnr(fm.denoise_video(noisy(clean, 25), 25), clean) > psnr(fm.denoise(noisy(clean, 25), 25), clean) - 0.5


@pytest.mark.parametrize("channels", [1, 3])
def test_inpainting_beats_cubic_interpolation_and_keeps_known_pixels(channels, device):
    clean, mask = scene(channels=channels), holes((64, 80), 0.7)
    result = fm.inpaint(clean.masked_fill(mask, torch.nan).to(device), mask).cpu()
    assert torch.equal(result[:, ~mask], clean[:, ~mask])
    cubic = interpolate.griddata((~mask).nonzero(), clean[:, ~mask].T, mask.nonzero(), "cubic").T
    inside = ~np.isnan(cubic)
    assert (
        psnr(result[:, mask][inside], clean[:, mask][inside])
        > psnr(clean[:, mask][inside], torch.tensor(cubic[inside])) + 1
    )


def test_twelve_bits_in_sixteen_are_filled_as_well():
    clean, mask = scene() / scene().max() * 0.9, holes((64, 80), 0.6)
    assert psnr(16 * fm.inpaint(clean / 16, mask), clean) == pytest.approx(
        psnr(fm.inpaint(clean, mask), clean), abs=0.1
    )


def test_the_callers_modes_change_nothing(device):
    image = noisy(scene(20, 24, 3), 25).to(device)
    expected = fm.denoise(image, 25)
    with torch.inference_mode(), torch.autocast(device.type, torch.bfloat16):
        torch.testing.assert_close(fm.denoise(image, 25), expected, atol=1e-3, rtol=0)


def test_a_large_hole_in_a_ramp_and_an_empty_mask():
    ramp, mask = torch.linspace(0.2, 0.8, 200).expand(1, 160, -1), torch.zeros(160, 200, dtype=torch.bool)
    assert torch.equal(fm.inpaint(ramp, mask), ramp)
    mask[30:130, 50:150] = True
    assert (fm.inpaint(ramp, mask) - ramp).abs().max() < 0.03


def test_video_inpainting_fills_a_lost_frame_and_follows_its_masks(waves, device):
    masks = holes((48, 40, 48), 0.2)
    masks[37] = True
    result = fm.inpaint_video(waves.masked_fill(masks[:, None], 1).to(device), masks).cpu()
    assert torch.equal(result[:, 0][~masks], waves[:, 0][~masks])
    assert psnr(result[37], waves[37]) > psnr(waves[36], waves[37]) + 2


def test_the_moments_of_a_gaussian_field_are_those_of_its_dense_precision():
    """With a tiny scale and a large α, the expert on each difference of neighbours is ½·100·difference²."""
    terms = torch.tensor([1e4, 1e-2]).view(2, 1, 1, 1)
    experts = Experts(torch.tensor([-1.0, 1]).view(1, 1, 1, 1, 2), torch.ones(1, 1), *terms)
    row, differences = torch.tensor([0.1, 0.9, 0.4, 0.5, 0.2]), torch.eye(5).diff(dim=0)
    covariance = (100 * differences.T @ differences + 25 * torch.eye(5)).inverse()
    image = row.expand(1, 1, 1, 200, 5).contiguous()
    mean, std = moments(experts, image, torch.tensor([51.0]), image, 100, torch.Generator().manual_seed(0))[:, 0, 0]
    torch.testing.assert_close(mean.mean(0), covariance @ (25 * row), atol=0.002, rtol=0)
    torch.testing.assert_close(std.mean(0), covariance.diag().sqrt(), atol=0, rtol=0.05)


def test_the_spread_covers_the_error_and_is_zero_on_known_pixels(device):
    clean, mask = scene(48, 48), holes((48, 48), 0.6)
    mean, std = (layer.cpu() for layer in fm.denoise(noisy(clean, 20).to(device), 20, samples=16))
    assert 0.8 < ((mean - clean).abs() < 1.645 * std).float().mean() < 0.99
    mean, std = (layer.cpu() for layer in fm.inpaint(clean.to(device), mask, samples=12))
    assert torch.equal(mean[:, ~mask], clean[:, ~mask])
    assert torch.equal(std[0] > 0, mask)
    assert 0.7 < ((mean - clean).abs() < 1.645 * std)[:, mask].float().mean() < 0.99


IMAGE = scene(20, 24)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fm.denoise(IMAGE.where(IMAGE > 0.5, torch.nan), 25), "NaN"),
        (lambda: fm.inpaint(IMAGE.where(IMAGE > 0.5, torch.nan), holes((20, 24), 0.01)), "NaN"),
        (lambda: fm.denoise(IMAGE, 0), "above 0"),
        (lambda: fm.denoise(IMAGE, -3), "above 0"),
        (lambda: fm.denoise(IMAGE, 6425), "8-bit grey levels"),
        (lambda: fm.denoise(255 * IMAGE, 25), "0..1"),
        (lambda: fm.denoise(IMAGE[0], 25), r"image\[None\]"),
        (lambda: fm.denoise(IMAGE[:, :8], 25), "smaller than the prior's 9 × 9"),
        (lambda: fm.denoise(IMAGE, 25, prior="water"), "for video"),
        (lambda: fm.denoise(IMAGE, 25, prior=fm.FieldOfExperts(channels=2)), "not for pictures"),
        (lambda: fm.denoise_video(IMAGE[None][:0], 25), "no frames"),
        (lambda: fm.inpaint(IMAGE, torch.ones(20, 24)), "hides every pixel"),
        (lambda: fm.inpaint(IMAGE, torch.ones(24, 20)), "mask is 20 × 24 and the picture 24 × 20"),
        (lambda: fm.inpaint_video(IMAGE.expand(6, -1, -1, -1), holes((5, 20, 24), 0.1)), "each frame"),
        (lambda: fm.inpaint_video(IMAGE.expand(6, -1, -1, -1), holes((7, 20, 24), 0.1)), "each frame"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(fm.FluidModelError, match=message):
        call()


def test_what_memory_cannot_hold_is_refused(monkeypatch):
    monkeypatch.setattr(memory, "_limits", lambda: [11 * 10**8])
    black = torch.zeros(1, 1, 1, 1, dtype=torch.uint8)
    image, short, long = black[0].expand(3, 3000, 3000), black.expand(8, 3, 1000, 1000), black.expand(9999, 1, 99, 99)
    for cause, call in {
        "Denoising at 3000 × 3000 .* a width of 2": lambda: fm.denoise(image),
        "Inpainting at 3000 × 3000 .* a width of 2": lambda: fm.inpaint(image, image[0]),
        "Denoising at 1000 × 1000": lambda: fm.denoise_video(short),
        "Inpainting at 1000 × 1000": lambda: fm.inpaint_video(short, short[0, 0]),
        "9999 frames .* width=": lambda: fm.denoise_video(long),
        "9999 frames .* at a time": lambda: fm.inpaint_video(long, long[0, 0]),
    }.items():
        with pytest.raises(fm.FluidModelError, match=cause):
            call()
