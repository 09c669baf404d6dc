import csv
import errno
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from functools import cache
from pathlib import Path

import pytest
import torch
from conftest import encode
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from test_commands import in_scratch, metrics, run  # noqa: F401

import fluidmodel as fm
from fluidmodel.commands import monitor as command
from fluidmodel.commands.watch import windows
from fluidmodel.media.inbox import Inbox
from fluidmodel.report.log import Log

LABEL = "=1+1'); DROP TABLE windows;--"


@cache
def water(seconds, period=3, seed=0):
    return fm.synthetic_sea(seconds, peak_period=period, width=64, height=48, fps=5, gray=True, seed=seed).frames


def write(path, frames, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return encode(Path(path), frames[:, 0].numpy(), rate=5, **options)


def monitor(*keys, folder="camera", out="out"):
    run("monitor", f"folder={folder}", f"output_dir={out}", "follow=false", "settle=0", *keys)


def table(statement, out="out"):
    with closing(sqlite3.connect(Path(out) / "monitor.sqlite")) as log:
        return log.execute(statement).fetchall()


def column(name, out="out"):
    return [value for (value,) in table(f"SELECT {name} FROM windows", out)]


def trend(tag, out="out"):
    return [(event.step, event.value) for event in EventAccumulator(f"{out}/tensorboard").Reload().Scalars(tag)]


def content(out):
    files = {path.name: path.read_bytes() for path in (*Path(out).glob("*.csv"), *Path(out).glob("snapshots/*"))}
    return (
        [table(f"SELECT * FROM {name}", out) for name in ("windows", "alarms", "skipped")],
        files,
        trend("fault", out),
    )


@pytest.fixture(scope="module")
def short():
    return water(4)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Two windows a clip, but for a corrupt clip and a dark one."""
    folder = tmp_path_factory.mktemp("site")
    for minute, frames in enumerate([water(24), water(12) // 12, water(12), water(24, seed=1)]):
        path = write(folder / f"@cam_20270104_12{minute:02}00.mp4", frames)
        if minute == 2:
            path.write_bytes(path.read_bytes()[:2000])
    return folder


@pytest.fixture(scope="module")
def undisturbed(site, tmp_path_factory):
    out = tmp_path_factory.mktemp("undisturbed")
    monitor("window=12", "above.peak_period=1", folder=site, out=out)
    return content(out)


def test_a_day_at_a_site(capsys):
    fm.Recognizer().fit({LABEL: water(40, 3, 8), "swell": water(40, 5, 9)}, 5).save("r.pt")
    seas = [water(30, 3, seed) for seed in range(3)] + [water(30)[:1].expand(150, -1, -1, -1)]
    seas += [water(30, 5, seed) for seed in (4, 5)] + [water(30, 5, seed).flip(0) for seed in (6, 7)]
    for number, frames in enumerate(seas):
        write(f"camera/2027-01-04/=é,20270104T12{number // 2:02}{number % 2 * 30:02}.mp4", frames)
    before = {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in Path("camera").rglob("*.*")}
    monitor("recognizer=r.pt", "above.peak_period=4", "below.peak_period=2")

    assert before == {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in Path("camera").rglob("*.*")}
    assert column("time")[:2] == ["2027-01-04T12:00:00.000Z", "2027-01-04T12:00:30.000Z"]
    assert column("label") == [LABEL] * 3 + [None] + ["swell"] * 2 + ["unknown"] * 2
    assert column("ifnull(peak_period, 0)")[:6] == pytest.approx([3, 3, 3, 0, 5, 5], rel=0.2)
    assert table("SELECT fault, flags, white_water FROM windows WHERE id IN (1, 4)")[1] == ("frozen", None, None)
    assert column("flags")[0] == "too_short"
    alarms = table("SELECT window_id, kind, name, snapshot FROM alarms WHERE event = 'raised'")
    assert [alarm[:3] for alarm in alarms] == [
        (4, "camera", "frozen"),
        (6, "threshold", "peak_period_above"),
        (6, "change", "condition"),
        (8, "unfamiliar", "unknown"),
    ]
    assert all(Image.open(Path("out", alarm[3])).size == (64, 48) for alarm in alarms)
    with open("out/windows.csv", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert (rows[0]["label"], rows[0]["file"]) == ("'=1+1'); DROP TABLE windows;'--", column("file")[0])
    assert [float(row["peak_period"] or 0) for row in rows] == pytest.approx(
        [value or 0 for value in column("peak_period")]
    )
    assert dict(trend("peak_period"))[5] == pytest.approx(column("peak_period")[4])
    assert metrics("out")["alarms"]["frozen"] == 1
    assert "ALARM frozen raised" in capsys.readouterr().out


def test_the_surprise_rises_on_footage_that_the_model_does_not_expect(model, sea):
    model.save("m.pt")
    for number, frames in enumerate([sea.frames[180:210], sea.frames[210:].flip(0)]):
        encode(Path(f"{number}.mkv"), frames.permute(0, 2, 3, 1).numpy(), rate=5, codec="ffv1", pix_fmt="bgr0")
    monitor("model=m.pt", folder=".")
    usual, backwards = column("surprise")
    tracked = -model.track(sea.frames[187:203]).log_likelihood[8:].mean() / sea.frames[0].numel()
    assert usual == pytest.approx(float(tracked), abs=0.01)
    assert backwards > usual + 0.1


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_stopped_at_any_write_it_ends_with_the_same_log(site, undisturbed, monkeypatch, failure):
    """Each run is allowed one more write than the last."""
    writes = stops = 0

    def failing(function):
        def wrapped(*arguments, **named):
            nonlocal writes
            if (writes := writes + 1) > stops:
                raise failure
            return function(*arguments, **named)

        return wrapped

    monkeypatch.setattr(Log, "keep", failing(Log.keep))  # the last step of a transaction
    monkeypatch.setattr(os, "fsync", failing(os.fsync))
    while True:
        try:
            monitor("window=12", "above.peak_period=1", folder=site)
            break
        except SystemExit:
            writes, stops = 0, stops + 1
    assert stops > 10
    assert content("out") == undisturbed
    assert list(map(len, undisturbed[0])) == [5, 3, 1]


def test_a_live_monitor_refuses_a_second_notices_silence_and_survives_a_kill(site, undisturbed):
    keys = "window=12", "above.peak_period=1"
    arguments = "monitor", f"folder={site}", "output_dir=out", "settle=0", "silence=0.2", *keys
    with subprocess.Popen([sys.executable, "-m", "fluidmodel", *arguments], stdout=subprocess.PIPE, text=True) as live:
        try:
            assert live.stdout.readline().startswith("Following")
            with pytest.raises(SystemExit, match="Another monitor"):
                monitor(folder=site)
            assert any(
                "no_new_files raised" in line and "No new file came" in line and "2027-01-04T" not in line
                for line in live.stdout
            )
        finally:
            live.send_signal(signal.SIGKILL)
    monitor(*keys, folder=site)
    assert table("SELECT * FROM windows") == undisturbed[0][0]
    assert "no_new_files" in metrics("out")["active_alarms"]


def test_a_following_monitor_waits_out_a_full_disk(short, monkeypatch, capsys):
    write("camera/1.mp4", short)
    query, pauses = Log.query, []

    def full(log, statement, *values):
        if statement.startswith("REPLACE INTO state") and len(pauses) < 2:
            query(log, "PRAGMA max_page_count = 1")
        elif pauses:
            query(log, "PRAGMA max_page_count = 100000")
        return query(log, statement, *values)

    def sleep(seconds):
        pauses.append(seconds)
        if len(pauses) > 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(Log, "query", full)
    monkeypatch.setattr(command.time, "sleep", sleep)
    monitor("follow=true")
    assert column("file") == ["1.mp4"]
    assert capsys.readouterr().err.count("disk is full") == 2


def test_a_file_is_offered_once_it_stops_changing(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    inbox, offers = Inbox(Path.cwd(), settle=2, patience=5), []
    for now[0] in range(12):
        if now[0] <= 7:
            with open("a.ts", "ab") as file:
                file.write(b"more")
        Path(".hidden.mp4").write_bytes(b"x")
        offers += [(now[0], arrival.name, arrival.growing) for arrival in inbox.look({})]
    assert offers[:2] == [(6, "a.ts", True), (9, "a.ts", False)]


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts"])
def test_a_file_that_stalled_is_taken_up_again(short, suffix):
    write("camera/0.mp4", short)
    whole = write(f"whole{suffix}", water(20), g="5").read_bytes()
    for share in (0, 0.713, 1):
        Path(f"camera/1{suffix}").write_bytes(whole[: int(share * len(whole))])
        monitor("window=5")
        assert metrics("out")["skipped"] == (share < 1)
    assert table("SELECT start, seconds FROM windows WHERE id > 1") == [(start, 5) for start in range(0, 20, 5)]


def test_files_that_are_touched_moved_or_overwritten(short):
    write("camera/a.mp4", short)
    monitor()
    os.utime("camera/a.mp4", (1e9, 1e9))
    monitor()
    os.renames("camera/a.mp4", "camera/archive/a.mp4")
    monitor()
    write("camera/archive/a.mp4", short.flip(0))
    monitor()
    assert column("file") == ["a.mp4", "archive/a.mp4"]


def test_rotated_names_and_a_name_that_is_used_again(short):
    write("camera/clip.mp4", short)
    monitor()
    os.rename("camera/clip.mp4", "camera/clip.1.mp4")
    os.utime("camera/clip.1.mp4")
    for number in range(3):
        os.utime(write("camera/clip.mp4", short * 0), (1.9e9 + number,) * 2)
        monitor()
    assert column("fault") == [None, "dark", "dark", "dark"]
    for number in range(3):
        Path("camera/clip.mp4").write_bytes(b"x" * (9 - number))
        monitor()
    assert "unreadable" in metrics("out")["active_alarms"]


def test_a_file_that_is_renamed_once_it_is_whole():
    whole = write("whole.mkv", water(20), g="5").read_bytes()
    Path("camera").mkdir()
    Path("camera/rec.mkv").write_bytes(whole[: int(0.7 * len(whole))])
    monitor("window=5")
    Path("camera/rec.mkv").rename("camera/done.mkv").write_bytes(whole)
    monitor("window=5")
    assert column("start") == [0, 5, 10, 15]


def test_a_blackout_is_a_fault_and_a_stub_and_a_late_file_are_none(short):
    blackout = water(30)
    blackout[60:70] = 0
    for clips in (
        {"1200": short, "1201": short[:1], "1202": short, "1203": short},
        {"1100": short},
        {"1204": blackout},
    ):
        for name, frames in clips.items():
            write(f"camera/20270104_{name}.mp4", frames)
        monitor()
    assert table("SELECT window_id, name FROM alarms") == [(6, "dark")]


def test_times_come_from_the_metadata_or_the_name(short):
    for name, made in [
        ("20270104_120000", "10:00"),
        ("x", "09:00"),
        ("20270104_110000", "08:00"),
        ("20270104_110100", "08:00"),
    ]:
        write(
            f"camera/{name}.mp4",
            short,
            prepare=lambda stream, made=made: stream.container.metadata.update(creation_time=f"2027-01-04T{made}:00Z"),
        )
    for name in ("clip10", "clip9"):
        os.utime(write(f"camera/{name}.mp4", short), (1.9e9 + 4,) * 2)
    monitor()
    assert [(moment[11:19], source) for moment, source in table("SELECT time, time_source FROM windows")] == [
        ("09:00:00", "metadata"),
        ("10:00:00", "metadata"),
        ("11:00:00", "name"),
        ("11:01:00", "name"),
        ("17:46:40", "estimate"),
        ("17:46:44", "estimate"),
    ]
    assert column("file")[-2:] == ["clip9.mp4", "clip10.mp4"]


def test_gaps_and_runs_of_unreadable_files_are_camera_faults(short):
    clip = write("clip.mp4", short[:3])
    Path("camera").mkdir()
    for minute in (0, 1, 2, 3, 9, 10, 11, 12, 13):
        path = Path(shutil.copy(clip, f"camera/20270104_12{minute:02}.mp4"))
        if minute in (10, 11, 12):
            path.write_bytes(b"not a video")
    monitor()
    events = table("SELECT name, event FROM alarms WHERE name IN ('no_new_files', 'unreadable')")
    assert events[:3] == [("no_new_files", "raised"), ("no_new_files", "cleared"), ("unreadable", "raised")]
    assert events[3:] == [("unreadable", "cleared")]


def test_windows_cover_a_file_once_however_it_grows():
    generator = torch.Generator().manual_seed(0)
    for fps in (1.875, 5, 30000 / 1001):
        sizes, done, parts = torch.randint(1, 4000, (6,), generator=generator).sort().values.tolist(), 0.0, []
        for size in sizes:
            parts += windows(done, size / fps, 20, fps, whole=size == sizes[-1])
            done = sum(parts[-1]) if parts else 0
        assert parts == list(windows(0, sizes[-1] / fps, 20, fps, whole=True))
        assert [sum(part) for part in parts] == pytest.approx([start for start, _ in parts[1:]] + [sizes[-1] / fps])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["window=1"], "window must be"),
        (["video=camera/1.mp4"], "not both"),
        (["above.wavelength=50"], "needs a camera"),
        (["above.surprise=1"], "needs model="),
        (["above.white_water=20"], "share under 1"),
        (["above.period=9"], "above.peak_period"),
        (["timezone=Mars/Olympus"], "is unknown"),
        (["recognizer=camera/1.mp4"], "train_recognizer"),
        (["region=[0,0,900,900]"], "within the 64 × 48"),
    ],
)
def test_wrong_settings_are_refused_and_cost_no_window(short, keys, message):
    write("camera/1.mp4", short)
    with pytest.raises(SystemExit, match=message):
        monitor(*keys)
    monitor()
    assert column("file") == ["1.mp4"]


def test_other_results_and_later_formats_are_left_alone(short):
    write("camera/1.mp4", short)
    Path("trained").mkdir()
    Path("trained/config.yaml").write_text("mine")
    with pytest.raises(SystemExit, match="already holds"):
        monitor(out="trained")
    assert os.listdir("trained") == ["config.yaml"]
    monitor()
    table("PRAGMA user_version = 99")
    with pytest.raises(SystemExit, match="format version 99"):
        monitor()
    with pytest.raises(SystemExit, match="already holds"):
        run("measure", "video=camera/1.mp4", "output_dir=out")
    assert len(column("file")) == 1
