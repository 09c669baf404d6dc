"""What the solver minimises and how, and the named choices of that."""

from dataclasses import dataclass, fields, replace
from typing import Any

from fluidmodel.core.errors import FluidModelError, check_count, check_positive

# A penalty ρ(q) of scale ε has the slope (ε² + q/2)^−power / 2.
POWERS = {"quadratic": 0.0, "charbonnier": 0.5, "lorentzian": 1.0}
SPATIAL_TERMS = ("none", "first_order", "experts")
_MOST = {"blur": 20, "window": 50, "neighbours": 15, "median": 30, "ratio": 0.95, "candidates": 32, "relax": 4}


@dataclass(frozen=True)
class Settings:
    """Σ ρ(wᵀJw) + weight · spatial term. docs/flow.md explains each."""

    data_penalty: str = "charbonnier"
    data_scale: float = 0.7
    blur: float = 0.85
    window: float = 0.0
    neighbours: int = 4
    steadiness: float = 0.2
    gradients: float = 1.5
    adapt: bool = True

    spatial: str = "experts"
    spatial_penalty: str = "lorentzian"
    spatial_scale: float = 0.015
    weight: float = 400.0

    ratio: float = 0.7
    relax: float = 3.0
    warps: int = 3
    iterations: int = 12
    candidates: int = 8
    median: int = 9

    def __post_init__(self) -> None:
        for name, options in (("data_penalty", POWERS), ("spatial_penalty", POWERS), ("spatial", SPATIAL_TERMS)):
            if getattr(self, name) not in tuple(options):
                raise FluidModelError(f"{name} must be one of {', '.join(options)}, not {getattr(self, name)!r}.")
        for name, least in (("neighbours", 0), ("candidates", 0), ("median", 0), ("warps", 1), ("iterations", 1)):
            check_count(name, getattr(self, name), least)
        for name in ("data_scale", "spatial_scale", "weight", "ratio", "steadiness"):
            check_positive(name, getattr(self, name))
        for name in ("blur", "window", "gradients", "relax"):
            check_positive(name, getattr(self, name), or_zero=True)
        for name, most in _MOST.items():
            if getattr(self, name) > most:
                raise FluidModelError(f"{name}={getattr(self, name)} is past the limit of {most}. Lower it.")
        if self.adapt not in (True, False):
            raise FluidModelError(f"adapt must be True or False, not {self.adapt!r}.")
        if self.spatial == "none" and not self.window:
            raise FluidModelError("With no spatial term, one pixel cannot tell its flow. Give a window, such as 4.")

    def changed(self, **changes: Any) -> "Settings":
        names = [field.name for field in fields(self)]
        if unknown := changes.keys() - names:
            raise FluidModelError(f"There is no flow setting {min(unknown)!r}. The settings are {', '.join(names)}.")
        return replace(self, **changes)


_RIGID = Settings()
_FLUID = Settings(
    blur=0.5,
    window=1.0,
    gradients=0.2,
    weight=400.0,
    ratio=0.65,
    relax=0.4,
    warps=2,
    iterations=30,
    candidates=0,
    median=0,
)
_CLG = Settings(
    data_scale=0.2,
    blur=0.6,
    window=1.4,
    neighbours=0,
    gradients=0,
    adapt=False,
    spatial="first_order",
    spatial_penalty="charbonnier",
    spatial_scale=0.005,
    weight=18.0,
    ratio=0.5,
    relax=0,
    warps=5,
    iterations=40,
    candidates=0,
    median=0,
)
_LINEAR = _CLG.changed(data_penalty="quadratic", spatial_penalty="quadratic", blur=0.7, window=2.0, weight=1000.0)

PRESETS = {
    "rigid": _RIGID,
    "fast": _RIGID.changed(ratio=0.5, warps=2, iterations=8, candidates=2, neighbours=0),
    "fluid": _FLUID,
    "rigid_first_order": _RIGID.changed(spatial="first_order", spatial_scale=0.021, weight=0.28),
    "fluid_first_order": _FLUID.changed(
        spatial="first_order", spatial_penalty="charbonnier", spatial_scale=0.0037, weight=1.4
    ),
    "lucas_kanade": _LINEAR.changed(spatial="none", blur=0.5, window=5.7),
    "horn_schunck": _LINEAR.changed(window=0),
    "clg_linear": _LINEAR,
    "clg": _CLG,
    "clg3d": _CLG.changed(neighbours=4, steadiness=100.0),
    "clg_lorentzian": _CLG.changed(data_penalty="lorentzian", data_scale=2.1, weight=2.1),
    "roth_black": _CLG.changed(
        data_penalty="lorentzian", data_scale=3.0, spatial="experts", spatial_penalty="lorentzian", weight=150.0
    ),
}
PRIORS = {"fluid": "fluid", "fluid_first_order": "fluid", "roth_black": "roth_black"}  # the other presets' is rigid
