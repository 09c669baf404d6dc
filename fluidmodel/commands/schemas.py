"""The types of the keys. Their values and meanings are in conf/."""

from dataclasses import dataclass, field, make_dataclass
from typing import Any, get_type_hints

from hydra.core.config_store import ConfigStore
from omegaconf import MISSING, OmegaConf

from fluidmodel.flow.settings import Settings


@dataclass
class RunConfig:
    device: str = MISSING
    seed: int = MISSING
    output_dir: str | None = MISSING


@dataclass
class SeaConfig:
    peak_period: float = MISSING
    wave_height: float | None = MISSING
    direction: float = MISSING
    spread: float = MISSING
    depth: float = MISSING
    current: list[float] = MISSING
    camera: Any = MISSING
    noise: float = MISSING


@dataclass
class FootageConfig(RunConfig):
    video: Any = MISSING  # a path or a list of them: OmegaConf has no unions of containers
    start: float = MISSING
    seconds: float | None = MISSING
    crop: list[int] | None = MISSING
    width: int | None = MISSING
    fps: float | None = MISSING
    sea: SeaConfig = field(default_factory=SeaConfig)


@dataclass
class ReducerConfig:
    n_components: int | None = MISSING


@dataclass
class PCAConfig(ReducerConfig):
    solver: str = MISSING
    n_oversamples: int = MISSING
    n_iter: int = MISSING


@dataclass
class DiffusionConfig(ReducerConfig):
    epsilon: str | int | float = MISSING
    t: float = MISSING
    landmarks: int = MISSING


@dataclass
class SurfaceConfig:
    detail: bool = MISSING
    steps: int = MISSING


@dataclass
class TrainConfig(FootageConfig):
    gray: bool | None = MISSING
    reducer: ReducerConfig = MISSING
    surface: SurfaceConfig = field(default_factory=SurfaceConfig)
    holdout: float = MISSING
    resume: str | None = MISSING
    simulation_seconds: float = MISSING


@dataclass
class SimulateConfig(RunConfig):
    model: str = MISSING
    seconds: float = MISSING


@dataclass
class NewFootageConfig(RunConfig):
    model: str = MISSING
    video: Any = MISSING
    mask: Any = MISSING
    start: float = MISSING
    seconds: float | None = MISSING
    fps: float | None = MISSING


@dataclass
class ForecastConfig(NewFootageConfig):
    steps: int = MISSING


@dataclass
class CompareConfig(FootageConfig):
    clips: int = MISSING
    clip_seconds: float = MISSING
    runs: int = MISSING


@dataclass
class FieldConfig:
    n_filters: int = MISSING
    size: int = MISSING
    channels: int = MISSING
    frames: int = MISSING
    group_size: int = MISSING
    separate: bool = MISSING


@dataclass
class MethodConfig:
    steps: int = MISSING
    batch: int | None = MISSING
    crop: int | None = MISSING
    rate: float | None = MISSING


@dataclass
class ContrastiveConfig(MethodConfig):
    n_crops: int | None = MISSING
    sampler: str = MISSING
    k: int = MISSING
    leapfrogs: int = MISSING
    persistent: bool = MISSING


@dataclass
class SolverConfig(MethodConfig):
    shrink: int = MISSING
    preset: str | None = MISSING


@dataclass
class TrainPriorConfig(RunConfig):
    data: Any = MISSING
    fields: int = MISSING
    fps: float | None = MISSING
    width: int | None = MISSING
    prior: FieldConfig = field(default_factory=FieldConfig)
    method: MethodConfig = MISSING
    resume: str | None = MISSING


@dataclass
class RestoreConfig(RunConfig):
    input: str = MISSING
    prior: str | None = MISSING
    start: float = MISSING
    seconds: float | None = MISSING
    fps: float | None = MISSING
    iterations: int | None = MISSING
    samples: int | None = MISSING


@dataclass
class DenoiseConfig(RestoreConfig):
    sigma: float | None = MISSING


@dataclass
class InpaintConfig(RestoreConfig):
    mask: str = MISSING


FlowSolverConfig: Any = make_dataclass(
    "FlowSolverConfig", [(name, kind | None, MISSING) for name, kind in get_type_hints(Settings).items()]
)


@dataclass
class FlowConfig(RunConfig):
    input: str = MISSING
    second: str | None = MISSING
    truth: str | None = MISSING
    prior: str | None = MISSING
    preset: str | None = MISSING
    start: float = MISSING
    seconds: float | None = MISSING
    fps: float | None = MISSING
    width: int | None = MISSING
    top_speed: float | None = MISSING
    save_flo: bool = MISSING
    solver: FlowSolverConfig = field(default_factory=FlowSolverConfig)


@dataclass
class CameraConfig:
    height: float | None = MISSING
    tilt: float | None = MISSING
    heading: float | None = MISSING
    field_of_view: float | None = MISSING
    roll: float | None = MISSING
    position: list[float] | None = MISSING
    distortion: list[float] | None = MISSING


@dataclass
class SiteConfig(RunConfig):
    region: Any = MISSING  # a path or a box
    metres_per_pixel: float | None = MISSING
    control_points: str | None = MISSING
    camera: CameraConfig = field(default_factory=CameraConfig)
    water_level: float | None = MISSING
    light: float | None = MISSING
    height_scale: float | None = MISSING


@dataclass
class MeasureConfig(SiteConfig):
    video: str = MISSING
    start: float = MISSING
    seconds: float | None = MISSING
    fps: float | None = MISSING
    wave_height: float | None = MISSING
    surface_seconds: float = MISSING


@dataclass
class TrainRecognizerConfig(RunConfig):
    data: str = MISSING
    region: Any = MISSING
    fps: float | None = MISSING


LIMITED = ("peak_period", "mean_period", "spread", "white_water", "shake", "surprise")
LIMITED_IF_SCALED = ("wavelength", "median_depth", "current_east", "current_north", "flow_speed", "wave_height")
LimitsConfig: Any = make_dataclass("LimitsConfig", [(name, float | None, None) for name in LIMITED + LIMITED_IF_SCALED])


@dataclass
class MonitorConfig(SiteConfig):
    folder: str | None = MISSING
    video: str | None = MISSING
    recognizer: str | None = MISSING
    model: str | None = MISSING
    window: float = MISSING
    follow: bool = MISSING
    settle: float = MISSING
    silence: float | None = MISSING
    timezone: str | None = MISSING
    day_first: bool | None = MISSING
    above: LimitsConfig = field(default_factory=LimitsConfig)
    below: LimitsConfig = field(default_factory=LimitsConfig)


SCHEMAS = {
    "train": TrainConfig,
    "simulate": SimulateConfig,
    "track": NewFootageConfig,
    "forecast": ForecastConfig,
    "compare": CompareConfig,
    "train_prior": TrainPriorConfig,
    "denoise": DenoiseConfig,
    "inpaint": InpaintConfig,
    "flow": FlowConfig,
    "measure": MeasureConfig,
    "train_recognizer": TrainRecognizerConfig,
    "monitor": MonitorConfig,
}
CHOICES: dict[str, dict[str, type]] = {  # the groups whose options have different keys
    "reducer": {"pca": PCAConfig, "diffusion": DiffusionConfig},
    "method": {"cd": ContrastiveConfig, "solver": SolverConfig},
}
PRESETS = {
    "train": ("amorim", "demo"),
    "train_prior": ("natural", "water", "foe", "foe50", "poe", "rigid", "fluid", "roth_black"),
}  # conf/experiment

for _name, _schema in SCHEMAS.items():
    ConfigStore.instance().store(f"{_name}_schema", _schema)
for _options in CHOICES.values():
    for _name, _schema in _options.items():
        ConfigStore.instance().store(f"{_name}_schema", _schema, group="schema")


def all_keys(command: str) -> list[str]:
    """Dotted names, to suggest in place of a mistyped one."""
    keys = OmegaConf.missing_keys(OmegaConf.structured(SCHEMAS[command]))
    keys |= {f"{side}.{name}" for side in ("above", "below") for name in vars(LimitsConfig()) if command == "monitor"}
    for group in keys & CHOICES.keys():
        keys |= {f"{group}.{key}" for schema in CHOICES[group].values() for key in vars(schema())} | {"experiment"}
    return sorted(keys)
