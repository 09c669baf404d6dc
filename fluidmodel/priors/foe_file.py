"""Roth and Black's `.foe` files (docs/formats.md)."""

import math
from pathlib import Path

import torch

from fluidmodel.core.errors import FluidModelError
from fluidmodel.core.limits import check_foe
from fluidmodel.priors.field import FieldOfExperts


def read_foe(path: Path) -> FieldOfExperts:
    def refuse(cause: str) -> FluidModelError:
        return FluidModelError(f"{path} is not a valid .foe file: {cause}. Copy it again from its source.")

    check_foe(path)
    numbers = []
    for line, text in enumerate(path.read_text("utf-8-sig", "replace").splitlines(), 1):
        for word in text.split():
            try:
                numbers.append(float(word))
            except ValueError:
                numbers.append(math.nan)
            if not abs(numbers[-1]) < 1e30:
                raise refuse(
                    f"line {line} has {word[:20]!r} where a number belongs, with a decimal point and spaces between"
                )
    if len(numbers) < 2 or not all(number.is_integer() for number in numbers[:2]) or numbers[0] < 2 or numbers[1] < 1:
        raise refuse("it must start with the side of the filters, 2 or more, and their count")
    size, count = map(int, numbers[:2])
    parts = [2, size**2, size**2, count, count * size**2]
    if len(numbers) != sum(parts):
        raise refuse(f"{count} filters of {size} × {size} take {sum(parts)} numbers, and it has {len(numbers)}")
    _, across, down, alphas, coefficients = torch.tensor(numbers).split(parts)
    across, down = across - across.min(), down - down.min()
    places, order = (down * size + across).sort()
    if not torch.equal(places, torch.arange(size**2).to(places)) or across.max() >= size or across.frac().any():
        raise refuse(f"its offsets do not cover a {size} × {size} square once")
    if alphas.min() <= 0:
        raise refuse("every weight α must be above 0")

    field = FieldOfExperts(count, size)
    filters = 255 * coefficients.view(count, -1)[:, order].view_as(field.weights)  # the file's are for 0..255
    means = filters.mean((2, 3, 4), keepdim=True)
    field.load_state_dict({"weights": filters - means, "filter_means": means, "log_alphas": alphas.log()})
    return field
