"""Linear gravity waves in water of finite depth, and their usual spectrum."""

import torch
from torch import Tensor

GRAVITY = 9.81  # m/s²


def wavenumber(angular_frequency: Tensor, depth: float | Tensor) -> Tensor:
    """The k that solves ω² = g·k·tanh(k·h), in rad/m."""
    deep = angular_frequency.square() * depth / GRAVITY
    kh = deep / torch.tanh(deep).sqrt()  # within 5%, so four Newton steps reach float64 precision
    for _ in range(4):
        tanh = torch.tanh(kh)
        kh = kh - (kh * tanh - deep) / (tanh + kh * (1 - tanh.square()))
    return kh / depth


def intrinsic(k: Tensor, depth: float | Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """σ = √(g·k·tanh kh), the group speed ∂σ/∂k, and ∂σ/∂ln h."""
    kh = (k * depth).clamp_max(20)
    sigma, bed = (GRAVITY * k * kh.tanh()).sqrt(), kh / (2 * kh).sinh()
    return sigma, sigma / k * (0.5 + bed), sigma * bed


def wavenumber_in_current(angular_frequency: Tensor, depth: float | Tensor, along: Tensor) -> Tensor:
    """The k that solves ω = σ(k) + k·U, where U is the current `along` the waves. NaN where it stops them."""
    k = wavenumber(angular_frequency, depth)
    for _ in range(4):
        sigma, group, _ = intrinsic(k, depth)
        k = k * ((angular_frequency - sigma - k * along) / (k * (group + along).maximum(group / 4))).clamp(-1, 1).exp()
    sigma, group, _ = intrinsic(k, depth)
    return k.where(((sigma + k * along) / angular_frequency - 1).abs().lt(0.01) & (along > -0.7 * group), torch.nan)


def jonswap(relative_frequency: Tensor, peak_enhancement: float = 3.3) -> Tensor:
    """The spectrum's shape at f / f_peak (Hasselmann et al. 1973), up to a constant."""
    width = torch.where(relative_frequency <= 1, 0.07, 0.09)
    enhancement = peak_enhancement ** torch.exp(-0.5 * ((relative_frequency - 1) / width) ** 2)
    return relative_frequency**-5 * torch.exp(-1.25 * relative_frequency**-4) * enhancement
