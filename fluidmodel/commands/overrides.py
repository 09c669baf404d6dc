"""Lets file names through Hydra's override grammar, which rejects or retypes accents, commas, `=`, `~` and `1e3`."""

import os
import re

from hydra.core.override_parser.types import Quote, QuotedString

INPUT_KEYS = (
    "video",
    "model",
    "mask",
    "resume",
    "input",
    "second",
    "truth",
    "data",
    "control_points",
    "folder",
    "recognizer",
)
DATABASE = "synthetic:"  # data= that starts so names a part of the flow database, not a file
_NAMED_KEYS = ("prior", "region")  # a file, or else the name of something that ships, or a box
# Hydra's own folder keys would move nothing that a run writes.
_OUTPUT_KEYS = ("output_dir", "hydra.run.dir", "hydra.sweep.dir")


def _exists(name: str) -> bool:
    return os.path.exists(os.path.expanduser(name))


def _quoted(name: str) -> str:
    if name == "null":
        return name
    literal = re.sub(r"(\\*)\$\{", r"\1\1\\${", name)  # or OmegaConf would interpolate
    return QuotedString(literal, Quote.double).with_quotes()


def _names(text: str) -> list[str]:
    """Split at commas, except those inside the name of a file that exists."""
    parts, names = text.split(","), []
    while parts:
        length = next((n for n in range(len(parts), 1, -1) if _exists(",".join(parts[:n]).strip())), 1)
        names.append(",".join(parts[:length]).strip())
        del parts[:length]
    return names


def protect_paths(argument: str, *, sweep: bool) -> str:
    """The override with its file names quoted. `[a,b]` is a list, and in a sweep `a,b` is two jobs."""
    key, _, value = argument.partition("=")
    is_input = key.lstrip("+") in INPUT_KEYS + _NAMED_KEYS
    if not value or not (is_input or key.lstrip("+") in _OUTPUT_KEYS):
        return argument
    key = key if is_input else "output_dir"
    if not _exists(value):
        if value.lstrip("[")[:1] in ("'", '"'):
            return f"{key}={value}"
        if is_input and value.startswith("[") and value.endswith("]"):
            return f"{key}=[{','.join(map(_quoted, _names(value[1:-1])))}]"
        if is_input and sweep:
            return f"{key}={','.join(map(_quoted, _names(value)))}"
    return f"{key}={_quoted(value)}"
