"""One job of a command: its device, its folder, and its workers under `torchrun`."""

import os
import signal
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from fluidmodel.core.devices import resolve_device
from fluidmodel.core.errors import FluidModelError
from fluidmodel.core.progress import show_progress
from fluidmodel.core.workers import WorkerLost, agreed, workers
from fluidmodel.report.run import Run, began_with, new_folder


def run_job(command: str, module: ModuleType, settings: Any, config: str, folder: Path | None) -> None:
    """A command with an `assist` is shared by all workers. Any other is left to the first."""
    device, several = resolve_device(settings.device), int(os.environ.get("WORLD_SIZE", 1)) > 1
    try:
        if several and hasattr(module, "assist"):
            _share(command, module, settings, config, folder)
        elif not several or os.environ["RANK"] == "0":
            _lead(module, settings, _claim(command, module, config, folder), device)
    except (MemoryError, RuntimeError) as error:
        if not isinstance(error, MemoryError | torch.OutOfMemoryError) and "can't allocate memory" not in str(error):
            raise
        raise FluidModelError("Memory ran out. Close other programs, or give a smaller picture.") from error


def _claim(command: str, module: ModuleType, config: str, folder: Path | None, **again: bool) -> Run:
    return getattr(module, "RUN", Run)(folder or new_folder(command), config, module.OUTPUTS, made=not folder, **again)


def _lead(module: ModuleType, settings: Any, run: Run, device: torch.device) -> None:
    with run, show_progress():
        lines = module.run(settings, run, device)
    print(*lines, f"Results are in {run.folder}", sep="\n")


def _share(command: str, module: ModuleType, settings: Any, config: str, folder: Path | None) -> None:
    """After a restart, a job that this launch has finished is skipped, and one that it began goes on."""
    config, run = f"# torchrun {os.environ.get('TORCHELASTIC_RUN_ID')!r}\n{config}", None

    def saved() -> Path | None:
        ours = folder is not None and began_with(folder, config) and (folder / module.CHECKPOINT).exists()
        return folder / module.CHECKPOINT if folder and ours else None

    restarted = int(os.environ.get("TORCHELASTIC_RESTART_COUNT", 0)) > 0
    again = restarted and folder is not None and began_with(folder, config)
    if again and folder and (folder / "metrics.json").exists():
        return
    if again and saved():
        settings.resume = str(saved())
    with workers(settings.device) as device:
        try:
            try:
                if torch.distributed.get_rank() == 0:
                    run = _claim(command, module, config, folder, again=again)
                    folder = run.folder
            finally:
                claimed = agreed(run is not None)
            if run is not None:
                _lead(module, settings, run, device)
            elif claimed:
                module.assist(settings, device)
        except (WorkerLost, KeyboardInterrupt):  # torchrun stops the others once one has died
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            cure = f" To go on, run it again with resume={saved()} and a new output_dir." if saved() else ""
            sys.exit(f"Error: A worker has died or was stopped, so the run ends.{cure}")  # and the rest of a sweep
