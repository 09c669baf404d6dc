import re

import numpy as np
import pytest
import torch
from scipy import ndimage, stats

import fluidmodel as fm
from fluidmodel.core import memory
from fluidmodel.flow.settings import POWERS, PRESETS
from fluidmodel.flow.statistics import FlowSample, fit_student_t


def grain(height=64, width=80, seed=0):
    return 0.5 + 0.6 * ndimage.gaussian_filter(
        np.random.default_rng(seed).normal(size=(height, width)), 1.5, mode="wrap"
    )


def shifted(picture, u, v):
    """By the Fourier shift theorem, so that no interpolation of ours makes the truth."""
    return torch.from_numpy(np.fft.ifft2(ndimage.fourier_shift(np.fft.fft2(picture), (v, u))).real).float()[None]


def error(flow, truth):
    truth = truth if isinstance(truth, torch.Tensor) else torch.tensor(truth).view(2, 1, 1)
    return float(fm.endpoint_error(flow.cpu(), truth).mean())


@pytest.fixture(scope="module")
def scenes():
    return list(fm.synthetic_flows("rigid", 4, width=160, height=120, seed=7))


@pytest.fixture(scope="module")
def fluids():
    return list(fm.synthetic_flows("fluid", 6, width=96, height=96, seed=7))


def mean_error(clips, **options):
    return stats.gmean([error(fm.optical_flow(*clip.frames[:2], **options), clip.flow[0]) for clip in clips])


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_finds_a_shift_right_and_up(preset, device):
    flow = fm.optical_flow(shifted(grain(), 0, 0).to(device), shifted(grain(), 3.4, -1.7).to(device), preset)
    assert (flow.shape, flow.dtype, flow.device.type) == ((2, 64, 80), torch.float32, device.type)
    assert error(flow[:, 8:-8, 8:-8], (3.4, -1.7)) < 0.02


@pytest.mark.parametrize("data_penalty", POWERS)
@pytest.mark.parametrize("spatial_penalty", POWERS)
@pytest.mark.parametrize("spatial", ["none", "first_order", "experts"])
def test_the_terms_combine_freely(data_penalty, spatial_penalty, spatial):
    terms = {"data_penalty": data_penalty, "spatial_penalty": spatial_penalty, "spatial": spatial, "window": 2}
    weight = 400 if spatial == "experts" else {"quadratic": 100, "charbonnier": 3, "lorentzian": 0.1}[spatial_penalty]
    flow = fm.optical_flow(shifted(grain(40, 40), 0, 0), shifted(grain(40, 40), -0.8, 0.4), weight=weight, **terms)
    assert error(flow[:, 6:-6, 6:-6], (-0.8, 0.4)) < 0.03


@pytest.mark.parametrize("relit", [lambda x: 0.45 * x, lambda x: 1.2 * x - 0.1, lambda x: x**1.6])
def test_the_default_withstands_a_change_of_exposure_and_brightness_constancy_does_not(relit):
    first, second = shifted(grain(), 0, 0), relit(shifted(grain(), 2.3, 1.1).clamp_min(0))
    assert error(fm.optical_flow(first, second), (2.3, 1.1)) < 0.04
    assert error(fm.optical_flow(first, second, "horn_schunck"), (2.3, 1.1)) > 0.06


def test_a_glare_that_outshines_the_scene_leaves_the_rest_of_the_flow():
    first, second = (0.05 * shifted(grain(150, 150), u, 0) for u in (0, 1.5))
    second[:, :25, :25] = 1
    assert error(fm.optical_flow(first, second)[:, 60:-5, 60:-5], (1.5, 0.0)) < 0.05


def test_a_moving_square_keeps_its_edges_and_its_flow_lies_on_the_first_frame():
    first, second, truth = shifted(grain() - 0.15, 0, 0), shifted(grain() - 0.15, 0, 0), torch.zeros(2, 64, 80)
    square = torch.from_numpy(grain(24, 24, seed=1) + 0.2)
    first[0, 20:44, 20:44], second[0, 20:44, 25:49], truth[0, 20:44, 20:44] = square, square, 5
    wrong = [(fm.endpoint_error(fm.optical_flow(first, second, name), truth) > 1).sum() for name in ("rigid", "clg")]
    assert wrong[0] < 40 < wrong[1] / 2


def test_the_default_beats_the_fast_preset_which_beats_horn_and_schunck(scenes):
    default, fast, classic = (mean_error(scenes, preset=name) for name in (None, "fast", "horn_schunck"))
    assert default < fast < 0.8 * classic


def test_the_fluid_prior_beats_the_best_hand_picked_term_and_the_rigid_prior(fluids):
    learned = mean_error(fluids, prior="fluid")
    assert learned < 0.9 * mean_error(fluids, preset="fluid_first_order")
    assert learned < 0.8 * mean_error(fluids)


def test_a_batch_gives_each_pairs_own_flow(scenes):
    first, second = torch.stack([clip.frames for clip in scenes[:3]], 1)
    batch = fm.optical_flow(first, second, confidence=True)
    assert (batch.flow.shape, batch.confidence.shape) == ((3, 2, 120, 160), (3, 120, 160))
    for index in range(3):
        assert fm.endpoint_error(batch.flow[index], fm.optical_flow(first[index], second[index])).median() < 1e-3


def test_type_contrast_and_colour_do_not_change_the_flow(scenes):
    frames = scenes[0].frames
    expected = fm.optical_flow(*frames)
    as_12_bits = (frames.int() * 16).to(torch.uint16)
    for pair in (
        frames.numpy(),
        frames.double() / 255,
        as_12_bits,
        frames.expand(-1, 3, -1, -1),
        (frames[0].expand(3, -1, -1), frames[1]),
    ):
        assert fm.endpoint_error(fm.optical_flow(*pair), expected).median() < 2e-3


def test_it_runs_under_any_of_torchs_modes():
    pair = shifted(grain(), 0, 0).requires_grad_(), shifted(grain(), 1, 0)
    expected = fm.optical_flow(*pair)
    with torch.inference_mode(), torch.autocast("cpu"):
        assert torch.equal(fm.optical_flow(*pair), expected)
    torch.set_default_dtype(torch.float64)
    try:
        assert error(fm.video_flow(torch.stack([*pair, pair[1]]), neighbours=1)[0], expected) < 0.01
    finally:
        torch.set_default_dtype(torch.float32)
    assert torch.is_grad_enabled()
    assert not expected.requires_grad


@pytest.mark.parametrize("preset", ["rigid", "fluid", "lucas_kanade", "horn_schunck"])
def test_a_blank_picture_gives_zero_flow_and_no_confidence(preset, device):
    textured = shifted(grain(), 0, 0).to(device)
    black, grey = torch.zeros_like(textured), torch.full_like(textured, 0.37)
    result = fm.optical_flow(
        torch.stack([black, grey, grey, textured]), torch.stack([black, black, textured, grey]), preset, confidence=True
    )
    assert not result.flow.any()
    assert not result.confidence.any()
    video = fm.video_flow(torch.stack([textured, textured.roll(1, 2), grey, grey]), preset, confidence=True)
    assert not video.flow[1:].any()
    assert not video.confidence[1:].any()


@pytest.mark.parametrize("preset", ["rigid", "fluid"])
def test_sensor_noise_alone_gives_no_flow_but_moving_noise_does(preset):
    frames = 0.5 + 0.01 * torch.randn(3, 1, 90, 120, generator=torch.Generator().manual_seed(0))
    flow, confidence = fm.video_flow(frames, preset, confidence=True)
    assert not flow.any()
    assert confidence.mean() < 0.03
    assert error(fm.optical_flow(frames[0], frames[0].roll(2, 2), preset), (2.0, 0.0)) < 0.02


@pytest.mark.parametrize("preset", ["rigid", "fast", "fluid", "lucas_kanade", "clg"])
def test_degenerate_pictures_give_a_finite_flow(preset):
    dot, stripes = torch.zeros(1, 40, 50), (torch.arange(50) % 7 < 3).float().expand(1, 40, 50)
    dot[0, 20, 20] = 1
    noise = torch.rand(2, 1, 8, 300, generator=torch.Generator().manual_seed(0))
    for pair in ((dot, dot.roll(1, 2)), (dot, stripes), (stripes, stripes.roll(2, 2)), noise, noise.mT, noise[..., :8]):
        assert all(part.isfinite().all() for part in fm.optical_flow(*pair, preset, confidence=True))


def test_confidence_is_low_where_the_flow_is_wrong_or_unmeasurable(scenes):
    flow, confidence = fm.optical_flow(*torch.stack([clip.frames for clip in scenes], 1), confidence=True)
    errors, trusted = fm.endpoint_error(flow, torch.cat([clip.flow for clip in scenes])), confidence > 0.5
    assert errors[trusted].mean() < 0.5 * errors[~trusted].mean()
    picture, stripes = shifted(grain(), 0, 0), shifted(np.tile(grain()[:1], (64, 1)), 0, 0)
    pairs = (picture, picture.roll(1, 2)), (picture, shifted(grain(seed=1), 0, 0)), (stripes, stripes.roll(1, 2))
    matched, unrelated, ambiguous = (fm.optical_flow(*pair, confidence=True).confidence.mean() for pair in pairs)
    assert matched > 0.8
    assert unrelated < 0.25
    assert ambiguous < 0.01


@pytest.mark.parametrize("preset", ["rigid", "fluid", "clg3d"])
def test_neighbouring_frames_refine_a_steady_flow(preset, device):
    frames = torch.stack([shifted(grain(), 0.7 * time, 0.3 * time) for time in range(8)])
    frames = (frames + 0.03 * torch.randn(frames.shape, generator=torch.Generator().manual_seed(0))).to(device)
    together, alone = fm.video_flow(frames, preset), fm.optical_flow(frames[:-1], frames[1:], preset)
    assert together.shape == (7, 2, 64, 80)
    assert error(together, (0.7, 0.3)) < 0.93 * error(alone, (0.7, 0.3))


def test_neighbours_do_not_smear_a_shake_or_a_repeated_frame():
    places = torch.tensor([0, 0.2, 0.2, 1.5, 1.4, -1, -0.9])
    flow = fm.video_flow(torch.stack([shifted(grain(), float(place), 0) for place in places]))
    for found, step in zip(flow, places.diff().tolist(), strict=True):
        assert error(found, (step, 0.0)) < 0.02


@pytest.mark.parametrize("count", [2, 3, 5, 12])
def test_a_stream_that_reuses_its_buffer_gives_the_flow_of_the_whole_video(count):
    frames = torch.stack([shifted(grain(24, 32), 0.05 * time**2, 0) for time in range(count)])

    def stream():
        buffer = torch.empty_like(frames[:1])
        yield from (buffer.copy_(frame) for frame in frames)

    flow = fm.video_flow(frames, neighbours=2)
    assert flow[:, 0].mean((1, 2)).tolist() == pytest.approx(
        [0.05 * (2 * time + 1) for time in range(count - 1)], abs=0.03
    )
    assert torch.equal(fm.video_flow(stream(), neighbours=2), flow)


PICTURE = shifted(grain(), 0, 0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fm.optical_flow(PICTURE, PICTURE[:, 1:]), "80 × 64 and the second 80 × 63"),
        (lambda: fm.optical_flow(PICTURE[0], PICTURE[0]), r"\(C, H, W\)"),
        (lambda: fm.optical_flow(PICTURE[:, :5], PICTURE[:, :5]), "8 pixels or more"),
        (lambda: fm.optical_flow(PICTURE.expand(2, -1, -1, -1), PICTURE[None]), "2 first frames and 1 second"),
        (lambda: fm.optical_flow(PICTURE, PICTURE / 0), "NaN or infinite"),
        (lambda: fm.optical_flow(PICTURE * 255, PICTURE * 255), "Divide them by 255"),
        (lambda: fm.optical_flow(*torch.zeros(1, dtype=torch.uint8).expand(2, 1, 5000, 5000)), "past the limit"),
        (lambda: fm.optical_flow(PICTURE, PICTURE, prior="natural"), "for pictures, not for flow"),
        (lambda: fm.optical_flow(PICTURE, PICTURE, "clg", prior="rigid"), "not used with preset=clg"),
        (lambda: fm.optical_flow(PICTURE, PICTURE, "quick"), "rigid, fast"),
        (lambda: fm.optical_flow(PICTURE, PICTURE, wieght=1), "no flow setting 'wieght'"),
        (lambda: fm.optical_flow(PICTURE, PICTURE, weight=-1), "above 0"),
        (lambda: fm.optical_flow(PICTURE, PICTURE, ratio=1), "past the limit"),
        (lambda: fm.optical_flow(PICTURE, PICTURE, spatial="none"), "Give a window"),
        (lambda: fm.video_flow(PICTURE[None]), "two frames or more"),
        (lambda: fm.video_flow([PICTURE[None], PICTURE[None, :, 1:]]), "one frame size"),
        (lambda: fm.denoise(PICTURE, 10, prior="rigid"), "not for pictures"),
        (lambda: fm.endpoint_error(np.zeros((2, 4, 5)), np.zeros((4, 5, 2))), r"\(..., 2, H, W\)"),
        (lambda: fm.train_prior(fm.FieldOfExperts(channels=2), torch.full((2, 2, 20, 20), torch.nan)), "unknown"),
        (lambda: fm.synthetic_flows("water"), "rigid, landscape, fluid"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(fm.FluidModelError, match=message):
        call()


def test_the_scores_of_known_vectors():
    flow = torch.tensor([[1.0, 3, 0], [0, 4, 0]]).view(2, 1, 3)
    truth = torch.tensor([[0.0, 3, torch.nan], [1, 4, torch.nan]]).view(2, 1, 3)
    assert fm.endpoint_error(flow, truth)[0].tolist() == pytest.approx([2**0.5, 0, np.nan], nan_ok=True)
    assert fm.angular_error(flow, truth)[0].tolist() == pytest.approx([60, 0, np.nan], abs=1e-4, nan_ok=True)


@pytest.mark.parametrize("kind", ["rigid", "landscape", "fluid"])
def test_the_databases_flow_carries_each_frame_to_the_next(kind):
    """Warped by SciPy, the frames agree better under the truth than under one that is a third of a pixel off."""
    misfits = np.zeros(5)
    for frames, flows in fm.synthetic_flows(kind, 3, width=120, height=90, frames=3, seed=3):
        assert (frames.shape, frames.dtype, flows.shape) == ((3, 1, 90, 120), torch.uint8, (2, 2, 90, 120))
        pictures = ndimage.gaussian_filter(frames[:, 0].double().numpy(), 0.7, axes=(1, 2))
        for first, second, flow in zip(pictures, pictures[1:], flows.numpy(), strict=False):
            for index, offset in enumerate(np.array([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]]) / 3):
                difference = (
                    ndimage.map_coordinates(second, np.indices(first.shape) + flow[::-1] + offset[:, None, None])
                    - first
                )
                misfits[index] += np.median(abs(difference - ndimage.gaussian_filter(difference, 2))) / first.std()
    assert misfits[0] < 0.9 * misfits[1:].min()


def test_the_camera_of_a_long_clip_stays_clear_of_the_scene():
    assert next(fm.synthetic_flows("landscape", 1, width=48, height=32, frames=40, seed=2)).flow.abs().max() < 3


def test_a_seed_gives_one_database():
    one, again, other = (next(fm.synthetic_flows("fluid", 1, width=32, height=32, seed=seed)) for seed in (1, 1, 2))
    assert all(map(torch.equal, one, again))
    assert not torch.equal(one.flow, other.flow)


def test_a_student_t_fit_is_scipys():
    values = stats.t(1.7, 0.3, 0.02).rvs(5000, random_state=0)
    assert fit_student_t(torch.from_numpy(values)) == pytest.approx(stats.t.fit(values), rel=0.06)


def test_the_statistics_of_a_linear_flow_skip_what_is_unknown():
    y, x = torch.meshgrid(torch.arange(30.0), torch.arange(40.0), indexing="ij")
    field, sample = torch.stack([0.1 * x + 0.2 * y, 0.3 * x - 0.4 * y]), FlowSample()
    field[:, :9] = torch.nan
    sample.add(field)
    locations = [fit.location for name, fit in sample.fits().items() if "/" in name]
    assert locations == pytest.approx([0.1, 0.2, 0.3, -0.4], abs=1e-4)


@pytest.mark.parametrize("separate", [False, True])
def test_training_through_the_solver_lowers_the_error_on_new_clips(fluids, separate, device):
    prior = fm.FieldOfExperts(12, 3, channels=2, group_size=2, separate=separate).to(device)
    before = mean_error(fluids, preset="fluid", prior=prior)
    fields = [clip.flow[0] for clip in fm.synthetic_flows("fluid", 6, width=64, height=64)]
    fm.train_prior(prior, fields, fm.ThroughFlow(steps=40, batch=2, crop=40, rate=0.03, preset="fluid"))
    assert mean_error(fluids, prior=prior) < 0.85 * before
    assert (prior.filters.abs().sum((2, 3)) > 0).sum(1).tolist() == [1 if separate else 2] * 12


def test_training_through_the_solver_resumes_exactly(fluids, tmp_path):
    method = fm.ThroughFlow(steps=4, batch=1, crop=32, preset="fluid")

    def save(check):
        prior.save(tmp_path / f"{check.step}.pt")

    prior = fm.FieldOfExperts(4, 3, channels=2)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fluidmodel.training.loop._CHECK_EVERY", 2)
        fm.train_prior(prior, fluids, method, on_check=save)
    resumed = fm.train_prior(fm.load(tmp_path / "2.pt"), fluids, method, resume=True)
    assert torch.equal(resumed.weights, prior.weights)
    assert resumed.flow_preset == "fluid"


def test_contrastive_divergence_never_sees_unknown_flow(fluids):
    fields = torch.cat([clip.flow for clip in fluids])
    fields[:, :, :30] = 1e10
    prior = fm.train_prior(
        fm.FieldOfExperts(4, 3, channels=2), fields, fm.ContrastiveDivergence(steps=3, batch=8, n_crops=50)
    )
    assert prior.energy(fluids[0].flow).isfinite().all()
    fields[:, :, ::6] = torch.nan
    with pytest.raises(fm.FluidModelError, match="known flow all over"):
        fm.train_prior(prior, fields, fm.ContrastiveDivergence(steps=3, n_crops=5))


def test_what_memory_cannot_hold_is_refused_with_a_width_that_fits(monkeypatch):
    monkeypatch.setattr(memory, "_limits", lambda: [11 * 10**8])
    frames = torch.zeros(1, 1, 1, 1, dtype=torch.uint8).expand(999, 1, 1200, 1200)
    with pytest.raises(fm.FluidModelError, match=r"Flow at 1200 × 1200 needs about .* GB") as refusal:
        fm.optical_flow(frames[0], frames[1])
    width = int(re.search(r"width=(\d+)", str(refusal.value))[1])
    frames = frames[..., :width, :width]
    fm.optical_flow(frames[0], frames[1], "clg", warps=1, iterations=1)
    with pytest.raises(fm.FluidModelError, match=r"Flow at .* width="):
        fm.video_flow(frames[:10])
    with pytest.raises(fm.FluidModelError, match=r"999 frames .* frames at a time"):
        fm.video_flow(frames)
