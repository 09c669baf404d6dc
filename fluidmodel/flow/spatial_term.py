"""The spatial terms, each as filters under a penalty."""

import torch

from fluidmodel.core.errors import FluidModelError
from fluidmodel.flow.settings import POWERS, Settings
from fluidmodel.kernels.smoothing import Smoothness
from fluidmodel.priors.field import FieldOfExperts


def check_flow_prior(prior: FieldOfExperts) -> None:
    if prior.channels != 2:
        raise FluidModelError(
            "This prior is for pictures, not for flow. Give rigid, fluid, or one that was trained on flow fields."
        )
    if prior.frames > 1 or prior.adaptive:
        raise FluidModelError("A prior for flow must have frames=1, and cannot be adaptive. Train it again so.")


def spatial_term(settings: Settings, prior: FieldOfExperts | None, device: torch.device) -> Smoothness:
    power = POWERS[settings.spatial_penalty]
    if settings.spatial == "experts":
        assert prior is not None
        experts = prior.experts().to(device)
        filters, alphas = experts.filters[:, :, 0].float(), experts.alphas.flatten().float()
        # On a flat flow every prior is then as stiff as the quadratic first-order term of that weight.
        stiffness = (alphas * filters.reshape(len(alphas), -1).square().sum(1)).sum() / 8
        return Smoothness(filters, alphas * (settings.weight / stiffness), power)
    # |∇u|² + |∇v|² of a 2 × 2 patch is half the sum of the squared differences along its four sides.
    sides = torch.zeros(4, 2, 2, device=device)
    sides[0, 0] = sides[1, 1] = sides[2, :, 0] = sides[3, :, 1] = sides.new_tensor([-1, 1]) / 2**0.5
    filters = (sides[:, None, None] * torch.eye(2, device=device)[:, :, None, None]).flatten(0, 1)
    scale = settings.spatial_scale
    alpha = 0 if settings.spatial == "none" else settings.weight * scale ** (2 - 2 * power)
    return Smoothness(filters / scale, filters.new_full((1,), alpha), power)
