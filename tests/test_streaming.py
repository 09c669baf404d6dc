import re
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import encode
from test_commands import in_scratch, metrics, run  # noqa: F401
from test_reduction import Stream, exact_pca, sine

import fluidmodel as fm
from fluidmodel.core import memory, streams
from fluidmodel.core.streams import FrameStream
from fluidmodel.media.sources import VideoFile
from fluidmodel.reduction import matrix
from fluidmodel.surface.inputs import check_room


@pytest.fixture
def no_cache(monkeypatch):
    for module in (streams, matrix):
        monkeypatch.setattr(module, "CACHE_BYTES", 10_000)


@pytest.fixture(scope="module")
def long():
    return fm.synthetic_sea(160, fps=5, width=32, height=24, gray=True, peak_period=6, seed=2).frames


@pytest.mark.usefixtures("no_cache")
@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts", ".avi"])
@pytest.mark.parametrize("options", [{}, {"start": 1.3, "seconds": 9.01}, {"fps": 7}, {"fps": 60, "start": 6}])
def test_any_stretch_of_a_video_is_what_reading_it_whole_gives(long, tmp_path, suffix, options):
    stamps = [index + index // 50 * 3 for index in range(300)]  # with dropped frames
    path = encode(tmp_path / f"a{suffix}", long[:300, 0].numpy(), stamps=stamps, g="12")
    whole, stream = fm.read_video(path, **options).frames, FrameStream.of(fm.open_video(path, **options))
    assert (stream.shape, stream.in_memory) == (whole.shape, False)
    generator = torch.Generator().manual_seed(0)
    for start, stop in [
        (0, 1),
        (len(whole) - 1, len(whole)),
        *torch.randint(len(whole), (4, 2), generator=generator).sort().values.tolist(),
    ]:
        assert torch.equal(stream.part(start, stop + (start == stop)).read(), whole[start : stop + (start == stop)])


@pytest.mark.usefixtures("no_cache")
@pytest.mark.parametrize("as_bytes", [True, False])
def test_pca_of_a_long_stream_takes_a_fixed_number_of_passes(long, as_bytes, device):
    passes = []
    for count in (400, 800):
        stream = Stream(long[:count] if as_bytes else long[:count] / 255)
        pca, (variances, right) = fm.PCA(6).to(device).fit(stream), exact_pca(long[:count])
        passes.append(stream.passes)
        assert sine(pca.components, right[:6]) < 1e-3
        np.testing.assert_allclose(pca.eigenvalues.cpu(), variances[:6], rtol=1e-4)
        np.testing.assert_allclose(pca.mean.cpu(), (long[:count] / 255).mean(0), atol=1e-5)
        np.testing.assert_allclose(pca.embedding.cpu(), pca.transform(long[:count]), atol=1e-3)
    assert passes == [8, 8]  # to count, three that stop near the start, and the method's four


@pytest.mark.parametrize("side", [24, 3])
def test_krylov_components_past_the_rank_stay_orthonormal(long, side):
    frames = long[[0] * 150 + [50, 90] * 10, :, :side, :side]
    pca = fm.PCA(5, solver="krylov").fit(frames)
    np.testing.assert_allclose(pca.components @ pca.components.T, np.eye(5), atol=1e-4)
    np.testing.assert_allclose(pca.inverse_transform(pca.embedding), frames / 255, atol=1e-4)


@pytest.mark.usefixtures("no_cache")
@pytest.mark.parametrize(("epsilon", "form"), [("median", torch.uint8), ("max", torch.float32), (9.0, torch.uint16)])
def test_landmarks_give_the_dense_diffusion_map(long, epsilon, form, device):
    frames = {torch.uint8: long, torch.float32: long / 255, torch.uint16: (long.int() * 257).to(torch.uint16)}[form]
    dense = fm.DiffusionMap(4, epsilon=epsilon).fit(long[:780])
    dmap = fm.DiffusionMap(4, epsilon=epsilon, landmarks=300).to(device).fit(Stream(frames[:780])).cpu()
    assert len(dmap.frames) == 300
    assert fm.subspace_distance(dmap.embedding.T, dense.embedding.T) < 0.02
    np.testing.assert_allclose(dmap.eigenvalues, dense.eigenvalues, rtol=0.03)
    np.testing.assert_allclose(dmap.transform(frames[:780]), dmap.embedding, atol=1e-5)
    later = [each.inverse_transform(each.transform(long[780:])) for each in (dmap, dense)]
    assert (later[0] - later[1]).norm() < 0.05 * (later[1] - dense.mean).norm()
    few = fm.DiffusionMap(4, epsilon=epsilon, landmarks=12).fit(long[:780])
    assert fm.subspace_distance(few.embedding.T, dense.embedding.T) > 0.05


def test_landmarks_survive_repeated_frames_and_refuse_a_kernel_that_they_do_not_cover(long):
    repeated = long[:100].repeat_interleave(4, 0)
    dmap, dense = fm.DiffusionMap(4, landmarks=300).fit(repeated), fm.DiffusionMap(4).fit(repeated)
    assert fm.subspace_distance(dmap.embedding.T, dense.embedding.T) < 0.01
    flashes = long[:203].clone()
    flashes[[50, 120]] = 255 * (torch.rand(2, *long.shape[1:], generator=torch.Generator().manual_seed(0)) < 0.5).byte()
    assert fm.DiffusionMap(3, landmarks=200).fit(flashes).embedding.isfinite().all()
    with pytest.raises(fm.FluidModelError, match="near no landmark"):
        fm.DiffusionMap(4, epsilon=0.001, landmarks=50).fit(long)


@pytest.mark.usefixtures("no_cache")
@pytest.mark.parametrize(("free", "passes"), [(10**9, 2), (10**6, 4)])
def test_kept_frames_are_made_once_if_the_disk_has_room(long, monkeypatch, free, passes):
    usage = streams.shutil.disk_usage(".")
    monkeypatch.setattr(streams.shutil, "disk_usage", lambda folder: usage._replace(free=free))
    kept = FrameStream.of(source := Stream(long)).kept()
    for start, stop in ((0, 800), (0, 800), (123, 456)):
        assert torch.equal(kept.part(start, stop).read(), long[start:stop])
    assert source.passes == passes


def test_train_on_a_stream_gives_the_model_of_footage_in_memory(long, monkeypatch):
    encode(Path("a.mp4"), long[:400, 0].numpy(), rate=5, g="10")
    keys = "train", "video=a.mp4", "surface.steps=0", "simulation_seconds=1", "reducer.n_components=4"
    run(*keys, "output_dir=held")
    frames, decoded = VideoFile.frames, []
    monkeypatch.setattr(VideoFile, "frames", lambda *given: (decoded.append(1) or one for one in frames(*given)))
    for module in (streams, matrix):
        monkeypatch.setattr(module, "CACHE_BYTES", 10_000)
    run(*keys, "output_dir=streamed")
    held, streamed = (fm.load(f"{name}/model.pt") for name in ("held", "streamed"))
    assert fm.subspace_distance(held.state.components, streamed.state.components) < 1e-3
    assert torch.equal(held.views[0].detail.brightness, streamed.views[0].detail.brightness)
    assert metrics("held")["views"][0]["forecast"]["error"] == pytest.approx(
        metrics("streamed")["views"][0]["forecast"]["error"], rel=1e-3
    )
    assert len(decoded) < 8 * 400  # three passes, and four times the last few thousand frames


def test_a_forecast_reads_only_the_end_of_a_stream(model, sea, monkeypatch):
    encode(Path("a.mp4"), sea.frames.permute(0, 2, 3, 1).numpy(), rate=5, g="10")
    whole, frames, decoded = fm.read_video("a.mp4").frames, VideoFile.frames, []
    monkeypatch.setattr(VideoFile, "frames", lambda *given: (decoded.append(1) or one for one in frames(*given)))
    monkeypatch.setattr(streams, "CACHE_BYTES", 10_000)
    assert torch.equal(model.forecast(fm.open_video("a.mp4"), 2).mean, model.forecast(whole[-16:], 2).mean)
    assert len(decoded) < len(whole) / 2
    monkeypatch.setattr("fluidmodel.media.reading._BLOCK_FRAMES", 3)
    assert torch.equal(model.track(fm.open_video("a.mp4", seconds=2)).mean, model.track(whole[:10]).mean)


def test_what_memory_cannot_hold_is_refused_with_a_setting_that_fits(long, monkeypatch):
    encode(Path("a.mp4"), long[:200, 0].numpy(), rate=5)
    monkeypatch.setattr(memory, "_limits", lambda: [2 * 10**9])
    with pytest.raises(SystemExit, match=r"needs about .* GB") as refusal:
        run("train", "video=a.mp4", "width=4000")
    width = int(re.search(r"width=(\d+)", str(refusal.value))[1])
    check_room([(200, 3, width * 3 // 4, width)], torch.device("cpu"), judged=True)
    with pytest.raises(fm.FluidModelError, match="width="):
        check_room([(200, 3, width, width * 4 // 3)], torch.device("cpu"), judged=True)
    for count in (250_000, 500_000, 2_000_000):  # long footage, whose need does not all shrink with the picture
        with pytest.raises(fm.FluidModelError) as refusal:
            check_room([(count, 3, 360, 640)], torch.device("cpu"), judged=True)
        width, fewer = re.search(r"width=(\d+) or less.(?:.* to ([\d,]+) frames)?", str(refusal.value)).groups()
        shape = int(fewer.replace(",", "")) if fewer else count, 3, int(width) * 9 // 16, int(width)
        check_room([shape], torch.device("cpu"), judged=True)
    wide = torch.zeros(1, 1, 1000, 1000, dtype=torch.uint8).expand(3000, -1, -1, -1)
    for cure, call in {
        "open_video": lambda: fm.read_video("a.mp4", width=4000),
        "landmarks=": lambda: fm.DiffusionMap(3).fit(wide),
        "n_components": lambda: fm.PCA(500).fit(wide),
        "seconds": lambda: fm.synthetic_sea(9999),
    }.items():
        with pytest.raises(fm.FluidModelError, match=cure):
            call()
