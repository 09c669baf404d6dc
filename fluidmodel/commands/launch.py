"""From overrides to a typed config, and from what goes wrong to one message."""

import difflib
import gc
import os
import re
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import patch

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from fluidmodel.commands.overrides import protect_paths
from fluidmodel.commands.preflight import check_inputs
from fluidmodel.commands.schemas import CHOICES, PRESETS, all_keys
from fluidmodel.core.errors import FluidModelError
from fluidmodel.core.files import full_path

_PACKAGE = Path(__file__).resolve().parents[1]
CONFIG_DIR = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"  # a wheel, or a checkout


def launch(command: str, arguments: list[str]) -> list[str]:
    """Run the command's jobs, and return why any were refused. One that is does not stop the rest of a sweep."""
    for owner, presets in PRESETS.items():
        for preset in presets:
            if owner != command and f"experiment={preset}" in arguments:
                return [f"experiment={preset} is a preset of {owner}, not of {command}."]
    refusals: list[str] = []
    sweep = "-m" in arguments or "--multirun" in arguments
    overrides = [protect_paths(argument, sweep=sweep) for argument in arguments]

    @hydra.main(str(CONFIG_DIR), command, version_base="1.3")
    def job(config: DictConfig) -> None:
        try:
            _run_job(command, config)
        except (FluidModelError, OSError) as error:
            refusals.append(str(error))
        except OmegaConfBaseException as error:
            refusals.append(_explain(command, error))

    # Hydra reads sys.argv, prints its own errors unless told to raise them, and writes a file for each sweep.
    with tempfile.TemporaryDirectory() as scratch:
        environment = {"HYDRA_FULL_ERROR": "1", "FLUIDMODEL_SWEEP_DIR": scratch}
        flags_last = sorted(overrides, key=lambda override: override in ("-m", "--multirun"))
        with patch.dict(os.environ, environment), patch.object(sys, "argv", [f"fluidmodel {command}", *flags_last]):
            try:
                job()
            except (HydraException, OmegaConfBaseException) as error:
                refusals.append(_explain(command, error))
    if sweep and refusals and os.environ.get("RANK", "0") != "0":
        # If this worker failed, torchrun would stop the first, which may still be writing the last job's results.
        print(*(f"Error: {refusal}" for refusal in refusals), sep="\n", file=sys.stderr)
        return []
    return refusals


def _explain(command: str, error: Exception) -> str:
    cure = f"`fluidmodel {command} --help` lists the keys."
    if isinstance(error, OverrideParseException):
        return f"Cannot read {error.override!r}. Write key=value with no spaces round the `=`. {cure}"
    unknown = re.match(r"Could not override '([^']*)'", str(error))
    if unknown:
        close = difflib.get_close_matches(unknown[1], all_keys(command), 1)
        if close == [unknown[1]]:
            group = unknown[1].partition(".")[0]
            choices = " or ".join(f"{group}={name}" for name in CHOICES[group])
            return f"{unknown[1]} belongs to the other {group}. Choose it with {choices}."
        return f"{command} has no key {unknown[1]!r}. " + (f"Did you mean {close[0]!r}? " if close else "") + cure
    cause = error.__cause__ if isinstance(error.__cause__, OmegaConfBaseException) else error
    key = getattr(cause, "full_key", None)
    text = re.split(r"\n\s*(?:full_key|Config search path)", str(cause))[0]
    return f"{f'{key}: ' if key else ''}{' '.join(text.split()).rstrip('.')}. {cure}"


def _run_job(command: str, config: DictConfig) -> None:
    missing = OmegaConf.missing_keys(config)
    if missing:
        raise FluidModelError(f"{command} needs {' and '.join(f'{key}=' for key in sorted(missing))}.")
    settings: Any = OmegaConf.to_object(config)
    check_inputs(command, settings)

    gc.disable()  # it would search torch's objects again and again while they are made
    try:
        from fluidmodel.commands.job import run_job

        module = import_module(f"fluidmodel.commands.{command}")
    finally:
        gc.enable()

    launcher = HydraConfig.get()
    number = str(launcher.job.num) if launcher.mode == RunMode.MULTIRUN else ""
    folder = full_path(settings.output_dir) / number if settings.output_dir else None
    run_job(command, module, settings, OmegaConf.to_yaml(config, resolve=True), folder)
