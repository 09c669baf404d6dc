from fractions import Fraction

import av
import numpy as np
import pytest
import torch
from conftest import encode
from PIL import Image

import fluidmodel as fm


def counter(count=50, size=(48, 64)):
    """Frames whose grey level is 4 times their number, plus 20."""
    return [np.full((*size, 3), 20 + 4 * index, np.uint8) for index in range(count)]


def numbers(video):
    return ((video.frames.float().mean((1, 2, 3)) - 20) / 4).round().long().tolist()


def quadrants():
    picture = np.zeros((48, 64, 3), np.uint8)
    picture[:24, :32], picture[:24, 32:], picture[24:, :32] = (220, 30, 30), (30, 220, 30), (30, 30, 220)
    return picture


def mean_error(frame, picture):
    return np.abs(frame.permute(1, 2, 0).numpy().astype(float) - picture).mean()


FORMATS = [
    ("a.mp4", "libx264"),
    ("a.mov", "mpeg4"),
    ("a.mkv", "libx264"),
    ("a.webm", "libvpx-vp9"),
    ("a.avi", "mpeg4"),
    ("b.avi", "libx264"),
    ("a.ts", "libx264"),
    ("b.ts", "mpeg2video"),
]


@pytest.mark.parametrize(("name", "codec"), FORMATS)
def test_every_container_gives_every_frame_in_order(tmp_path, name, codec):
    rate = Fraction(30000, 1001)
    path = encode(tmp_path / name, counter(), codec=codec, rate=rate, g="6")
    video = fm.read_video(path)
    assert (video.frames.shape, video.frames.dtype) == ((50, 3, 48, 64), torch.uint8)
    assert video.fps == pytest.approx(float(rate), rel=1e-6)
    assert numbers(video) == list(range(50))
    assert numbers(fm.read_video(path, start=float(40 / rate), seconds=float(5 / rate))) == list(range(40, 45))


@pytest.mark.parametrize(("name", "codec"), FORMATS)
def test_a_truncated_file_is_refused(tmp_path, name, codec):
    noise = np.random.default_rng(0).integers(256, size=(60, 48, 64, 3), dtype=np.uint8)
    path = encode(tmp_path / name, noise, codec=codec, container={"movflags": "faststart"} if "mp4" in name else {})
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2 | 1])
    with pytest.raises(fm.FluidModelError, match="truncated"):
        fm.read_video(path)


def test_a_variable_rate_is_resampled_by_timestamp(tmp_path):
    stamps = [*range(20), *range(20, 35, 3), *range(35, 50)]
    video = fm.read_video(encode(tmp_path / "a.mkv", [counter()[stamp] for stamp in stamps], stamps=stamps))
    assert video.fps == 25
    assert numbers(video) == [min(stamps, key=lambda stamp: abs(stamp - tick)) for tick in range(50)]


def test_rate_and_stream(tmp_path):
    stream = fm.open_video(encode(tmp_path / "a.mp4", counter()), fps=5, gray=True, width=32)
    video = stream.read()
    assert numbers(video) == list(range(0, 50, 5))
    assert video.times.tolist() == pytest.approx([index / 5 for index in range(10)])
    assert video.frames.shape[1:] == (1, 24, 32)
    assert torch.equal(torch.cat(list(stream)), video.frames)


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_rotation_and_mirroring_are_applied_before_the_crop(tmp_path, turns, mirror):
    path = encode(tmp_path / "a.mp4", [quadrants()] * 3, prepare=lambda s: s.set_display_rotation(90 * turns, mirror))
    shown = np.rot90(quadrants(), turns)[:, :: -1 if mirror else 1]
    assert mean_error(fm.read_video(path).frames[0], shown) < 6
    assert mean_error(fm.read_video(path, crop=(4, 2, 16, 12), width=8).frames[0], shown[2:14:2, 4:20:2]) < 4


def test_pixel_aspect_is_applied(tmp_path):
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    video = fm.read_video(encode(tmp_path / "a.mp4", [quadrants()] * 3, prepare=widen))
    assert mean_error(video.frames[0], quadrants().repeat(2, 1)) < 6


def test_interlaced_fields_do_not_comb(tmp_path):
    pictures = np.array(counter(12))
    pictures[:, 1::2] += 100 * (np.arange(12, dtype=np.uint8) % 2)[:, None, None, None]
    path = encode(tmp_path / "a.ts", pictures, **{"x264-params": "tff=1"})
    frames = fm.read_video(path, gray=True).frames.float()
    assert len(frames) == 12
    assert frames[1:-1, :, 8:-8].diff(dim=2).abs().mean() < 10


@pytest.mark.parametrize("pix_fmt", ["gray16le", "yuv420p10le", "yuv444p16le"])
def test_deep_video_spans_the_same_range(tmp_path, pix_fmt):
    ramp = np.tile(np.linspace(0, 65535, 64).astype(np.uint16), (48, 1))
    video = fm.read_video(encode(tmp_path / "a.mkv", [ramp] * 2, codec="ffv1", pix_fmt=pix_fmt), gray=True)
    assert np.abs(video.frames[0, 0].numpy() - ramp / 257).max() < 1.5


def test_a_folder_is_read_in_natural_order(tmp_path):
    for index, picture in enumerate(counter(12)):
        Image.fromarray(picture[..., 0].astype(np.uint16) * 257).save(tmp_path / f"{'fF'[index % 2]} 5%d {index}.PNG")
    for clutter in ("._f 1.png", "notes.txt"):
        (tmp_path / clutter).write_text("not a picture")
    video = fm.read_video(tmp_path, fps=0.3)
    assert (numbers(video), video.fps, video.frames.shape[1]) == (list(range(12)), 0.3, 1)
    with pytest.raises(fm.FluidModelError, match="fps="):
        fm.read_video(tmp_path)
    Image.new("L", (9, 9)).save(tmp_path / "z.png")
    with pytest.raises(fm.FluidModelError, match=r"z\.png is 9 × 9"):
        fm.read_video(tmp_path, fps=1)


def test_a_photo_is_turned_by_its_exif_tag(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(quadrants()).save(tmp_path / "1.jpg", exif=exif, quality=95)
    assert mean_error(fm.read_video(tmp_path, fps=1).frames[0], np.rot90(quadrants(), -1)) < 6


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("none.mp4", None, "does not exist"),
        ("empty.mp4", b"", "empty"),
        ("text.mp4", b"hello\n" * 999, "not a video"),
        ("text.txt", b"hello\n" * 999, "not a video"),
    ],
)
def test_what_is_no_video_is_refused(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(fm.FluidModelError, match=message):
        fm.read_video(tmp_path / name)


@pytest.mark.parametrize(
    "options", [{"crop": (60, 0, 9, 9)}, {"crop": (1, 2)}, {"start": 9}, {"width": 0}, {"fps": -1}, {"seconds": 0}]
)
def test_bad_options_are_named(tmp_path, options):
    with pytest.raises(fm.FluidModelError, match=next(iter(options))):
        fm.read_video(encode(tmp_path / "a.mp4", counter(5)), **options)


def test_written_video_suits_a_browser(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frames = torch.from_numpy(quadrants()[:47, :63]).permute(2, 0, 1).expand(6, -1, -1, -1) / 255
    fm.write_video("12:30.mp4", iter(frames.split(4)), 1.875)
    content = (tmp_path / "12:30.mp4").read_bytes()
    assert content.index(b"moov") < content.index(b"mdat")
    with av.open(str(tmp_path / "12:30.mp4")) as container:
        context = container.streams.video[0].codec_context
        assert (context.name, context.pix_fmt) == ("h264", "yuv420p")
    video = fm.read_video("12:30.mp4")
    assert (len(video.frames), video.fps) == (6, 1.875)
    assert mean_error(video.frames[0], quadrants()) < 5


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    def blocks():
        yield torch.zeros(3, 1, 8, 8)
        raise KeyboardInterrupt

    (tmp_path / "a.mp4").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        fm.write_video(tmp_path / "a.mp4", blocks(), 5)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("pix_fmt", ["yuv420p10le", "yuv422p10le", "yuv420p12le"])
def test_deep_colour_video_with_texture(pix_fmt, sea, tmp_path):
    pictures = sea.frames[:2].permute(0, 2, 3, 1).numpy() + np.random.default_rng(0).normal(0, 6, (2, 48, 64, 3))
    pictures = (pictures * [0.5, 0.8, 1]).clip(0, 255).astype(np.uint8)
    frames = fm.read_video(encode(tmp_path / "deep.mkv", pictures, codec="ffv1", pix_fmt=pix_fmt)).frames
    assert np.abs(frames.permute(0, 2, 3, 1).numpy() - pictures.astype(int)).max() < 40
