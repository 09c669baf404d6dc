"""Learn a model of a water surface from video. Names load on first use, so importing this does not import torch."""

from importlib import import_module
from typing import Any

_MODULES = {
    "Camera": "core.camera",
    "ContrastiveDivergence": "training.contrastive",
    "DiffusionMap": "reduction.diffusion_map",
    "FieldOfExperts": "priors.field",
    "FluidModelError": "core.errors",
    "Gibbs": "priors.gibbs",
    "HMC": "sampling.samplers",
    "Langevin": "sampling.samplers",
    "Metropolis": "sampling.samplers",
    "PCA": "reduction.pca",
    "PlanView": "core.camera",
    "RandomizedSVD": "reduction.svd",
    "Recognizer": "seastate.recognizer",
    "SeaState": "seastate.result",
    "SurfaceModel": "surface.model",
    "ThroughFlow": "training.through_flow",
    "ThroughSolver": "training.through_solver",
    "Video": "core.video",
    "angular_error": "flow.scores",
    "calibrate": "media.control_points",
    "denoise": "restoration.denoising",
    "denoise_video": "restoration.denoising",
    "endpoint_error": "flow.scores",
    "estimate_sigma": "restoration.noise",
    "inpaint": "restoration.inpainting",
    "inpaint_video": "restoration.inpainting",
    "load": "loading",
    "load_prior": "priors.loading",
    "open_video": "media.reading",
    "optical_flow": "flow.estimation",
    "randomized_svd": "reduction.svd",
    "read_flow": "media.flo",
    "read_video": "media.reading",
    "sea_state": "seastate.measure",
    "subspace_distance": "reduction.subspace",
    "synthetic_flows": "synthetic.flows",
    "synthetic_sea": "synthetic.sea",
    "train_prior": "training.loop",
    "video_flow": "flow.estimation",
    "workers": "core.workers",
    "write_flow": "media.flo",
    "write_netcdf": "media.netcdf",
    "write_video": "media.writing",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
