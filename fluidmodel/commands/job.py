"""One job of a command: its device, its folder, and its workers under `torchrun`."""

import os
import signal
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from fluidmodel.core.devices import resolve_device
from fluidmodel.core.errors import FluidModelError
from fluidmodel.core.progress import show_progress
from fluidmodel.core.workers import WorkerLost, workers
from fluidmodel.report.run import Run, is_unfinished, new_folder


def run_job(command: str, settings: Any, config: str, folder: Path | None) -> None:
    """A command with an `assist` is shared by all workers. Any other is left to the first."""
    device, module = resolve_device(settings.device), import_module(f"fluidmodel.commands.{command}")
    several = int(os.environ.get("WORLD_SIZE", 1)) > 1
    try:
        if several and hasattr(module, "assist"):
            _share(command, module, settings, config, folder)
        elif not several or os.environ["RANK"] == "0":
            _lead(module, settings, config, folder or new_folder(command), device, made=not folder)
    except (MemoryError, RuntimeError) as error:
        if not isinstance(error, MemoryError | torch.OutOfMemoryError) and "can't allocate memory" not in str(error):
            raise
        raise FluidModelError("Memory ran out. Close other programs, or give a smaller picture.") from error


def _lead(module: ModuleType, settings: Any, config: str, folder: Path, device: torch.device, **claim: bool) -> None:
    with getattr(module, "RUN", Run)(folder, config, module.OUTPUTS, **claim) as run, show_progress():
        lines = module.run(settings, run, device)
    print(*lines, f"Results are in {folder}", sep="\n")


def _share(command: str, module: ModuleType, settings: Any, config: str, folder: Path | None) -> None:
    restarted = int(os.environ.get("TORCHELASTIC_RESTART_COUNT", 0)) > 0
    again = restarted and folder is not None and is_unfinished(folder, config)
    if again and folder and (folder / module.CHECKPOINT).exists():
        settings.resume = str(folder / module.CHECKPOINT)
    with workers(settings.device) as device:
        try:
            if torch.distributed.get_rank():
                module.assist(settings, device)
            else:
                made, folder = not folder, folder or new_folder(command)
                _lead(module, settings, config, folder, device, made=made, again=again)
        except (WorkerLost, KeyboardInterrupt) as error:  # torchrun stops the others once one has died
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            saved = folder and (folder / module.CHECKPOINT).exists() and folder / module.CHECKPOINT
            cure = f" To go on, run it again with resume={saved} and a new output_dir." if saved else ""
            raise FluidModelError(f"A worker has died or was stopped, so the run ends.{cure}") from error
