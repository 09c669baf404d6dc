import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import shared_fits
import torch
from conftest import encode
from test_commands import in_scratch, metrics  # noqa: F401

import fluidmodel as fm
from fluidmodel.core import workers

TORCHRUN = sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone", "--local-addr=127.0.0.1"


def test_two_workers_give_the_results_and_gradients_of_one():
    subprocess.run([*TORCHRUN, shared_fits.__file__, "rank"], check=True, timeout=300)
    first, second = (torch.load(f"rank{rank}.pt") for rank in range(2))
    errors = {}
    for name, alone in shared_fits.results().items():
        assert torch.equal(first[name], second[name]), name
        errors[name] = float((first[name] - alone).norm() / alone.norm())
    allowed = {"solver": 1e-3, "flow": 1e-2}  # a solver that stops early magnifies rounding
    assert {name: error for name, error in errors.items() if not error < allowed.get(name, 1e-4)} == {}


@pytest.mark.skipif(sys.platform != "linux", reason="finds the workers in /proc")
def test_a_worker_that_dies_ends_the_run_and_a_restart_resumes_it(sea):
    encode(Path("a.mp4"), sea.frames[:, 0, :16, :16].numpy(), rate=5)
    keys = (
        "train",
        "video=a.mp4",
        "surface.steps=0,40",
        "surface.detail=false",
        "simulation_seconds=1",
        "output_dir=out",
    )
    command = [*TORCHRUN, "--max-restarts=1", "-m", "fluidmodel", *keys, "--multirun"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as torchrun:
        while not Path("out/1/model.pt").exists() and torchrun.poll() is None:
            time.sleep(0.02)
        children = Path(f"/proc/{torchrun.pid}/task/{torchrun.pid}/children").read_text().split()
        os.kill(int(children[-1]), signal.SIGKILL)
        messages = torchrun.communicate(timeout=300)[1]
    assert torchrun.returncode == 0, messages
    assert "A worker has died" in messages
    assert f"resume={Path('out/1/model.pt').absolute()}" in messages
    assert metrics("out/0")["frames"] == metrics("out/1")["frames"] == 204
    assert fm.load("out/1/model.pt").views[0].training_state["latest"]["step"] == 30


def test_shares_cover_a_batch_once():
    for count in (2, 3, 8):
        items = []
        for rank in range(count):
            token = workers._place.set((rank, count))
            try:
                items += list(range(13))[workers.Share.of_batch(13).items]
                with pytest.raises(fm.FluidModelError, match="cannot be shared"):
                    workers.Share.of_batch(count - 1)
            finally:
                workers._place.reset(token)
        assert items == list(range(13))
