"""What a camera sees of the waves: sky and sun reflected by each facet, over the light that comes up from the water."""

import math

import torch
from torch import Tensor

from fluidmodel.core.camera import Camera, PlanView
from fluidmodel.core.frames import LUMA
from fluidmodel.kernels.products import float_product
from fluidmodel.synthetic.waves import Waves

_ZENITH = (0.22, 0.40, 0.80)  # linear RGB radiance
_HORIZON = (1.00, 1.08, 1.15)
_SUNLIGHT = (1.00, 0.95, 0.85)
_UPWELLING = (0.004, 0.022, 0.028)
_SUN_BEARING, _SUN_ELEVATION = math.radians(40), math.radians(42)
_SUN = (
    math.sin(_SUN_BEARING) * math.cos(_SUN_ELEVATION),
    math.cos(_SUN_BEARING) * math.cos(_SUN_ELEVATION),
    math.sin(_SUN_ELEVATION),
)


def _radiance(east: Tensor, north: Tensor, rays: Tensor, roughness: Tensor) -> Tensor:
    """Linear RGB, (T, 3, P), of facets with (T, P) slopes. `roughness` is the variance of the slopes within a pixel."""
    x, y, z = rays.T
    length = (1 + east.square() + north.square()).rsqrt_()
    facing = ((x * east + y * north - z) * length).clamp_min_(0)
    mirror = 2 * facing * length
    up = (z + mirror).abs_()
    sunward = (x - mirror * east) * _SUN[0] + (y - mirror * north) * _SUN[1] + up * _SUN[2] - 1

    fresnel = 0.02 + 0.98 * (1 - (facing.square() + roughness).sqrt_().clamp_max_(1)) ** 5  # Schlick's form
    haze = torch.exp(-4 * up)
    blur = 0.001 + 2 * roughness
    sun = 2.0 * torch.exp(4 * sunward) + 0.03 / blur * torch.exp((sunward / blur).clamp_min_(-30))
    lights = torch.stack([fresnel * (1 - haze), fresnel * haze, fresnel * sun, 1 - fresnel], 1)
    return rays.new_tensor([_ZENITH, _HORIZON, _SUNLIGHT, _UPWELLING]).T @ lights


class Renderer:
    """Shades the slopes at the point where each pixel's ray meets the still water: waves neither shift nor hide."""

    def __init__(self, waves: Waves, camera: Camera | PlanView, height: int, width: int, device: torch.device) -> None:
        self.waves, self.shape, self.device = waves, (height, width), device
        ground, rays = camera.trace(height, width)
        # How far the point moves from one pixel to the next, down and across: (P, 2, 2).
        steps = torch.stack(torch.gradient(ground, dim=(0, 1)), -2).nan_to_num(1e4).flatten(0, 1)
        self.ground, self.rays, self.steps = (
            part.float().to(device)
            for part in (ground.nan_to_num(0).flatten(0, 1), rays.nan_to_num(0).flatten(0, 1), steps)
        )
        flat = self.rays.new_zeros(1, height * width)
        self.exposure = 0.16 / float(_radiance(flat, flat, self.rays, flat + 0.005).mean(1).median())

    def render(self, times: Tensor, out: Tensor, noise: float, generator: torch.Generator) -> None:
        """Fill `out`, (T, C, H, W) uint8, adding sensor noise of that many grey levels."""
        wavevector = self.waves.wavevector.float().to(self.device)
        slope_variance = (self.waves.amplitude.square() / 2).to(wavevector) * wavevector.square().sum(1)
        # The gradient of Re(c·exp(ik·x)) is −k·(Im c·cos k·x + Re c·sin k·x): one matrix product for all frames.
        phasors = -self.waves.phasors(times) * self.waves.wavevector.T[:, None]  # (2, T, N)
        cosines, sines = (part.flatten(0, 1).to(wavevector) for part in (phasors.imag, phasors.real))
        pixels = out.view(*out.shape[:2], -1)
        size = 1024 if self.device.type == "cpu" else 65536
        for start in range(0, len(self.ground), size):
            part = slice(start, start + size)
            # A pixel averages the water under it, which fades the waves that it cannot resolve.
            gain = (-0.125 * (self.steps[part] @ wavevector.T).square_().sum(1)).clamp_min_(-20).exp_()  # (P, N)
            roughness = (1 - gain.square()) @ slope_variance
            seen = int((gain.amax(0) > 0.01).sum())  # the waves are in order of length
            phase, gain = self.ground[part] @ wavevector[:seen].T, gain[:, :seen]
            slopes = float_product(cosines[:, :seen], phase.cos().mul_(gain))
            slopes += float_product(sines[:, :seen], phase.sin_().mul_(gain))
            east, north = slopes.chunk(2)
            light = _radiance(east, north, self.rays[part], roughness) * self.exposure
            levels = 255 * (1 - torch.exp(-1.3 * light)).pow(1 / 2.2)
            if out.shape[1] == 1:
                levels = levels.new_tensor([LUMA]) @ levels
            grain = torch.randn(levels.shape, generator=generator).to(self.device)
            pixels[..., part] = levels.add_(grain, alpha=noise).round_().clamp_(0, 255).byte()
