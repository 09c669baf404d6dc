from itertools import islice, product

import numpy as np
import pytest
import torch
from torch.nn.functional import avg_pool2d

import fluidmodel as fm
from fluidmodel.core.frames import luma
from fluidmodel.core.streams import FrameStream
from fluidmodel.surface import model as model_module
from fluidmodel.surface.patches import Search, blend, to_blocks, to_frames
from fluidmodel.surface.realism import check_simulation, patch_distance
from fluidmodel.surface.scores import score_realism
from fluidmodel.surface.shots import find_breaks, longest_shot


def test_search_finds_the_nearest_patch(device):
    keys, queries = torch.randn(65, 1, 8, 12, generator=torch.Generator().manual_seed(0)).to(device).split([40, 25])
    matches = Search(to_blocks(keys, 4), rarity=0, continuity=0)(to_blocks(queries, 4), None)
    for row, column, beat in product(range(3), range(4), range(3)):
        box = (..., slice(max(0, 4 * row - 4), 4 * row + 4), slice(max(0, 4 * column - 4), 4 * column + 4))
        query = queries[5 * beat : 5 * beat + 15][box]
        distances = [float((keys[start : start + 15][box] - query).square().sum()) for start in range(26)]
        assert matches[row, column, beat] == np.argmin(distances)


def test_blending_a_clips_own_patches_gives_it_back(device):
    clip = torch.randn(60, 2, 12, 18, generator=torch.Generator().manual_seed(0)).to(device)
    first, second = (7 + 5 * torch.arange(6, device=device)).expand(3, 4, 6).chunk(2, -1)
    parts = [blend(to_blocks(clip, 6), 6, first, None, fade=0.3, ahead=False)]
    parts += [blend(to_blocks(clip, 6), 6, second, first, fade=0.3, ahead=True)]
    torch.testing.assert_close(to_frames(torch.cat(parts, 2), 6), clip[7:47])


@pytest.fixture(scope="module")
def clips():
    frames = fm.synthetic_sea(90, fps=5, width=128, height=96, gray=True, peak_period=4.0).frames[:, 0] / 255
    return (frames - frames.mean(0)).chunk(3)


def test_the_realism_scores_catch_fakes(clips):
    training, held_out, honest = clips
    noise = torch.randn(honest.shape, generator=torch.Generator().manual_seed(0))
    blurred = avg_pool2d(honest, 7, 1, 3)
    assert check_simulation(honest, training, 5).failures() == []
    assert check_simulation(blurred, training, 5).failures() == ["blur"]
    assert check_simulation(honest + honest.std() * noise, training, 5).failures() == ["flicker"]
    assert check_simulation(training.flip(0), training, 5).failures() == ["replay"]
    variance = training.var(0)
    assert patch_distance(blurred, held_out, variance) > 5 * patch_distance(honest, held_out, variance)


def test_the_patch_distance_of_scaled_noise_is_known():
    noise = torch.randn(2, 200, 40, 40, generator=torch.Generator().manual_seed(0))
    assert patch_distance(1.5 * noise[0], noise[1], torch.ones(40, 40)) == pytest.approx(
        0.5 * (2 / np.pi) ** 0.5, rel=0.05
    )


def test_detail_looks_more_filmed_than_the_state_alone():
    training, held_out = fm.synthetic_sea(40, width=160, gray=True, peak_period=3.0).frames.split(250)
    models = [fm.SurfaceModel(detail=detail, steps=0).fit(training, fps=10) for detail in (True, False)]
    samples = [(each.views[0], each.sample(200)) for each in models]
    sharp, blurred = (score_realism(*each, training, held_out, 10) for each in samples)
    assert sharp.checks.failures() == []
    assert sharp.distance < sharp.floor < blurred.distance
    # The held-out frames are calmer, which flatters any loss of contrast.
    sharp, blurred = (score_realism(*each, training, training, 10) for each in samples)
    assert sharp.distance < 0.4 * blurred.distance


def test_crests_travel_the_way_the_real_ones_do(model, sea):
    def drift(frames):
        frames = luma(frames - frames.mean(0))
        return np.corrcoef(
            frames.diff(dim=0)[:, :, 1:-1].flatten(), (frames[1:, :, 2:] - frames[1:, :, :-2]).flatten()
        )[0, 1]

    real = drift(sea.frames / 255)
    assert abs(real) > 0.2
    assert drift(model.sample(200)) == pytest.approx(real, rel=0.25)


def test_colour_is_simulated(model, sea):
    def spread(frames):
        return float(avg_pool2d(frames[:, 0] - frames[:, 2], 8).std(0).mean())

    assert spread(model.sample(200)) == pytest.approx(spread(sea.frames / 255), rel=0.4)


def test_a_stream_is_the_sample_and_does_not_end(model):
    frames = torch.cat(list(islice(model.stream(seed=3), 4)))
    assert len(frames) > 200
    assert torch.equal(frames[:70], model.sample(70, seed=3))
    assert not torch.equal(frames[:70], model.sample(70, seed=4))


def test_land_stays_still_and_the_dictionary_is_bounded(sea, device, monkeypatch):
    monkeypatch.setattr(model_module, "_CHECKPOINT_BYTES", model_module._VIEW_BYTES + 500_000)
    frames = sea.frames[..., :45, :61].clone()
    frames[..., :7, :], frames[..., 40:] = 0, frames[:1, ..., 40:]
    model = fm.SurfaceModel(steps=0).fit(frames.to(device), fps=5)
    sample, detail = model.sample(70), model.views[0].detail
    assert (sample.shape, sample.device.type) == ((70, 3, 45, 61), device.type)
    assert (sample[..., 40:].cpu() - frames[0, ..., 40:] / 255).abs().max() < 1e-6
    assert sample[..., :7, :].max() == 0
    assert detail.brightness.nbytes + detail.colour.nbytes <= 600_000


def test_a_cut_is_found_and_a_flash_is_not(sea):
    frames = torch.cat([sea.frames[:70], sea.frames[70:].flip(2)])
    frames[30] = 255 - frames[30]
    frames[150:] //= 2
    assert find_breaks(FrameStream.of(frames), 5) == ([70], [])
    assert find_breaks(FrameStream.of(sea.frames.repeat_interleave(3, 0)), 15) == ([], [])


def test_a_frozen_stretch_is_no_shot(sea):
    frames = sea.frames[[*range(30), *[29] * 100, *range(130, 180)]]
    cuts, freezes = find_breaks(FrameStream.of(frames), 5)
    assert (cuts, freezes) == ([], [(30, 130)])
    assert longest_shot(cuts, freezes, 180) == (130, 180)
