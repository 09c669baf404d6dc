from pathlib import Path

import av
import numpy as np
import pytest
import torch
from conftest import encode, noisy, psnr, scene
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from test_commands import in_scratch, metrics, run  # noqa: F401

import fluidmodel as fm

TINY = ("prior.n_filters=4", "prior.size=3", "method.batch=4", "method.crop=12")


def stored(picture, dtype=np.uint8):
    """(..., C, H, W) floats as (..., H, W[, 3]) integers."""
    return (picture.clamp(0, 1) * np.iinfo(dtype).max).round().movedim(-3, -1).squeeze(-1).numpy().astype(dtype)


def save(path, picture):
    Path(path).parent.mkdir(exist_ok=True)
    Image.fromarray(picture).save(path)


def decoded(path, layout):
    with av.open(str(path)) as container:
        return np.stack([frame.to_ndarray(format=layout) for frame in container.decode(video=0)])


@pytest.mark.parametrize("method", ["cd", "solver"])
def test_train_prior_reports_resumes_and_its_prior_denoises(method):
    for seed in range(3):
        save(f"images/{seed}.png", stored(scene(32, 32 + seed, channels=3, seed=seed)))
    common = ("train_prior", "data=images", f"method={method}", *TINY)
    run(*common, "method.steps=3", "output_dir=first")
    run(*common, "method.steps=5", "resume=first/prior.pt", "output_dir=more")
    events = EventAccumulator("more/tensorboard").Reload()
    assert set(events.Tags()["images"]) == {"filters", "alphas", "samples", "responses"}
    assert ("acceptance" in events.Tags()["scalars"]) == (method == "cd")
    assert [event.step for event in events.Scalars("validation_psnr")] == [3, 5]
    save("noisy.png", stored(noisy(scene(), 25)))
    run("denoise", "input=noisy.png", "prior=more/prior.pt", "output_dir=out")
    assert psnr(torch.tensor(decoded("out/denoised.png", "gray")) / 255, scene()) > 22


def test_a_diverged_run_keeps_a_checkpoint_that_loads():
    save("a.png", stored(scene()))
    with pytest.raises(SystemExit, match="diverged"):
        run("train_prior", "data=a.png", "method=cd", *TINY, "method.rate=1e4", "method.steps=40", "output_dir=out")
    assert fm.load("out/prior.pt").energy(scene()[None]).isfinite()


@pytest.mark.parametrize(("channels", "layout"), [(1, "gray16be"), (3, "rgb48be")])
def test_sixteen_bits_survive(channels, layout):
    picture, mask = stored(noisy(scene(channels=channels), 2), np.uint16), np.zeros((64, 80), np.uint8)
    mask[20:24] = 1  # as a program saves booleans
    encode(Path("deep.png"), picture[None], codec="png", pix_fmt=layout)
    save("mask.png", mask)
    run("inpaint", "input=deep.png", "mask=mask.png", "output_dir=out")
    result = decoded("out/inpainted.png", layout.replace("be", "le"))[0]
    assert np.array_equal(result[mask == 0], picture[mask == 0])
    expected = fm.inpaint(np.moveaxis(np.atleast_3d(picture), 2, 0), mask)
    assert np.abs(result.astype(int) - stored(expected, np.uint16)).max() <= 1
    assert metrics("out")["filled_share"] == 4 / 64


def test_a_folder_is_unrelated_images_and_a_bad_one_loses_no_others():
    save("in/a.png", stored(noisy(scene(), 10)))
    save("in/a.BMP", stored(noisy(scene(50, 60, 3), 30)))
    run("denoise", "input=in", "output_dir=out")
    assert metrics("out")["sigmas"] == pytest.approx({"a.png": 10, "a.BMP": 30}, rel=0.15)
    assert Image.open("out/denoised/a.BMP.png").size == (60, 50)
    Path("in/0.jpg").write_text("not a picture")
    with pytest.raises(SystemExit, match=r"(?s)0\.jpg.*The other 2 images"):
        run("denoise", "input=in", "output_dir=again")
    assert len(list(Path("again/denoised").iterdir())) == 2


def test_opacity_is_kept_and_sampling_writes_the_spread():
    opacity = np.tile(np.arange(0, 240, 10, dtype=np.uint8), (20, 1))
    save("a.png", np.dstack([stored(noisy(scene(20, 24, 3), 15)), opacity]))
    run("denoise", "input=a.png", "sigma=15", "samples=4", "output_dir=out")
    assert np.array_equal(np.array(Image.open("out/denoised.png"))[..., 3], opacity)
    assert 1 < decoded("out/std.png", "rgb48le").mean() / 257 < 15


@pytest.mark.parametrize(("dtype", "layout"), [(np.uint8, "gray"), (np.uint16, "gray16le")])
def test_a_video_with_a_moving_mask(dtype, layout, sea):
    frames = stored(noisy(sea.frames[:45, :1, :21, :25] / 255, 3), dtype)
    masks = np.zeros(frames.shape, np.uint8)
    for index, mask in enumerate(masks):
        mask[index % 19 : index % 19 + 2] = 255
    encode(Path("in.mkv"), frames, codec="ffv1", pix_fmt=layout, rate=5)
    encode(Path("mask.mkv"), masks, codec="ffv1", pix_fmt="gray", rate=5)
    run("inpaint", "input=in.mkv", "mask=mask.mkv", "device=cpu", "output_dir=out")
    result = decoded("out/inpainted.mkv", layout)
    assert np.array_equal(result != frames, (masks > 0) & (result != frames))
    assert np.abs(result.astype(int) - stored(fm.inpaint_video(frames[:, None], masks), dtype)).max() <= 1
    assert fm.open_video("out/inpainted.mp4").fps == 5


def test_a_folder_with_a_rate_is_a_video(sea):
    frames = noisy(sea.frames[:8] / 255, 20)
    for index, frame in enumerate(stored(frames)):
        save(f"frames/{index}.png", frame)
    Image.open("frames/0.png").convert("L").save("frames/0.png")  # which must not take the others' colour
    run("denoise", "input=frames", "fps=5", "output_dir=out")
    assert (np.ptp(decoded("out/denoised.mkv", "rgb24")[4], axis=2) > 5).mean() > 0.5
    assert metrics("out")["sigma"] == pytest.approx(20, rel=0.1)
    assert (
        psnr(fm.read_video("out/denoised.mkv").frames / 255, sea.frames[:8] / 255)
        > psnr(frames, sea.frames[:8] / 255) + 8
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("denoise input=empty", "no images"),
        ("train_prior data=empty", "no images"),
        ("denoise input=a.png sigma=0", "above 0"),
        ("denoise input=small.png", "smaller than"),
        ("denoise input=a.png prior=bad.foe", "not a valid .foe file"),
        ("denoise input=a.png prior=water", "for video"),
        ("denoise input=a.png seconds=2", "apply to a video"),
        ("inpaint input=a.png mask=small.png", "mask is 6 × 6 and the picture 80 × 64"),
        ("inpaint input=a.png mask=white.png", "hides every pixel"),
        ("inpaint input=a.png", "needs mask="),
        ("train_prior data=a.png method.k=2", "other method"),
        ("train_prior data=a.png experiment=amorim", "preset of train,"),
        ("train experiment=natural", "preset of train_prior,"),
        ("train_prior data=a.png prior.frames=3", "frames or more"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(arguments, message):
    Path("empty").mkdir()
    Path("bad.foe").write_text("5 24 1 2 3")
    save("a.png", stored(scene()))
    save("small.png", stored(scene())[:6, :6])
    save("white.png", np.full((64, 80), 255, np.uint8))
    with pytest.raises(SystemExit) as stop:
        run(*arguments.split())
    assert message in stop.value.code
    assert "\n" not in stop.value.code
    assert list(Path().glob("outputs/*")) == []


@pytest.mark.parametrize("form", ["jpeg", "gif", "paint"])
def test_masks_as_people_save_them(form):
    holes = np.zeros((64, 80), np.uint8)
    holes[21:26, 10:43] = 255
    paint = np.dstack([np.tile(np.arange(80, dtype=np.uint8), (64, 1))] * 3 + [holes])
    name = {"jpeg": "mask.jpg", "gif": "mask.gif", "paint": "mask.png"}[form]
    save(name, paint if form == "paint" else holes)
    save("erased.png", np.dstack([stored(scene(channels=3)), 255 - holes]))
    run("inpaint", "input=erased.png", f"mask={name}", "iterations=2", "output_dir=out")
    assert metrics("out")["filled_share"] == pytest.approx(holes.mean() / 255)
    assert (np.array(Image.open("out/inpainted.png"))[..., 3] == 255).all()
    with pytest.raises(SystemExit, match="could be the holes"):
        run("inpaint", "input=erased.png", "mask=erased.png")


def test_a_folder_of_painted_masks_for_a_part_of_a_video():
    for index in range(6):
        layer = np.zeros((20, 24, 4), np.uint8)
        layer[:index, :, 3] = 255
        save(f"masks/{index}.png", layer)
        save(f"frames/{index}.png", stored(scene(20, 24)))
    run("inpaint", "input=frames", "mask=masks", "fps=2", "start=1", "iterations=2", "output_dir=out")
    assert metrics("out")["filled_share"] == pytest.approx(3.5 / 20)


def test_a_mask_of_another_size_in_a_folder_is_named():
    for index in range(20):
        save(f"masks/{index}.png", np.zeros((20, 30 if index == 5 else 24), np.uint8))
        save(f"frames/{index}.png", stored(scene(20, 24)))
    with pytest.raises(SystemExit, match=r"5\.png is 30 × 20, but 0\.png is 24 × 20"):
        run("inpaint", "input=frames", "mask=masks", "fps=2", "output_dir=out")


def test_tiffs_that_ffmpeg_would_misread():
    image = Image.fromarray(stored(scene(channels=3)))
    image.save("a.tif", compression="jpeg", quality=95)
    run("denoise", "input=a.tif", "sigma=1", "output_dir=out")
    assert np.abs(np.array(Image.open("out/denoised.png"), int) - image).mean() < 2
    image.save("stack.tif", save_all=True, append_images=[image])
    with pytest.raises(SystemExit, match="several pictures"):
        run("denoise", "input=stack.tif")
