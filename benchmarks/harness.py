"""Timing and peak memory for the benchmarks."""

import argparse
import ctypes
import platform
import re
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import torch

import fluidmodel as fm


def parser(description):
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("data", type=Path, help="the folder that holds the footage and images (docs/benchmarks.md)")
    return arguments


def machine():
    name = torch.cpu.get_capabilities().get("cpu_name", platform.machine())
    return f"{name}, {torch.get_num_threads()} threads, torch {torch.__version__}"


def status_megabytes(field, process="self"):
    return int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{process}/status").read_text())[1]) / 1000


def peak_megabytes(call):
    """How far the process's resident memory rises during a call. Linux only."""
    ctypes.CDLL(None).malloc_trim(0)  # or memory that was freed earlier would hide the rise
    Path("/proc/self/clear_refs").write_text("5")
    before = status_megabytes("VmRSS")
    call()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return status_megabytes("VmHWM") - before


def timed(call):
    """Seconds, extra megabytes and the result."""
    results, start = [], time.perf_counter()
    extra = peak_megabytes(lambda: results.append(call()))
    return time.perf_counter() - start, extra, results[0]


def process(*arguments):
    """The seconds and peak megabytes of a program, whose output goes to stderr."""
    start, running, peak = time.perf_counter(), subprocess.Popen(arguments, stdout=sys.stderr), 0
    while running.poll() is None:  # from /proc, since the usage that `wait` reports starts at this process's own peak
        with suppress(OSError, TypeError):
            peak = status_megabytes("VmHWM", running.pid)
        time.sleep(0.01)
    if running.returncode:
        sys.exit(f"Failed: {arguments}")
    return time.perf_counter() - start, peak


def command(*arguments):
    took, peak = process(sys.executable, "-m", "fluidmodel", *arguments)
    return took, f"{peak / 1000:.1f} GB"


def seconds(call, repeats=5):
    """The median time of a call after one to warm up, and its last result."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        result = call()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return sorted(times[1:])[repeats // 2], result


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def listed(values, form=".3f"):
    return ", ".join(format(value, form) for value in values)


def read_clip(data, name, widest):
    """A grey clip, and the number of its frames that train."""
    path = data / "water" / name
    video = fm.read_video(path, gray=True, width=min(widest, fm.open_video(path).framing.size[0]))
    return video, int(0.7 * len(video.frames))
