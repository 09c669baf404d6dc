"""Fluid motion, and the particles or dye that show it."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from fluidmodel.core.pyramids import pixel_grid, sampled
from fluidmodel.kernels.splines import spline_coefficients, spline_jet
from fluidmodel.synthetic.textures import Dice, Size, filmed, texture

_MARGIN = 16  # pixels from which particles may come into view
_CELLS = 128  # along the side of a simulation


def _curl(stream: Tensor) -> Tensor:
    down, across = torch.gradient(stream, edge_order=2)
    return torch.stack([down, -across])


def _stirred(size: Size, dice: Dice) -> Tensor:
    """Two-dimensional turbulence: a random scalar that carries itself along until it has rolled up into eddies.

    The scalar is (−Δ)^(order/2) of the stream function: vorticity for order 2, and a sea surface's buoyancy for 1.
    """
    order = dice.between(1, 2)
    rows, columns = torch.fft.fftfreq(_CELLS)[:, None] * 2 * math.pi, torch.fft.rfftfreq(_CELLS) * 2 * math.pi
    wavenumber = torch.hypot(rows, columns)
    slopes = 1j * torch.stack(torch.broadcast_tensors(columns, rows))
    to_velocity = torch.stack([slopes[1], -slopes[0]]) * wavenumber.clamp_min(1e-3) ** -order
    damping = (-((wavenumber / 2.2) ** 8)).exp()
    scalar = torch.fft.rfft2(dice.clouds((_CELLS, _CELLS), dice.between(1, 2), dice.scale(20, 100), 4))
    scalar /= torch.fft.irfft2(to_velocity * scalar).norm(dim=0).max()

    def change(scalar: Tensor) -> Tensor:
        return -torch.fft.rfft2((torch.fft.irfft2(to_velocity * scalar) * torch.fft.irfft2(slopes * scalar)).sum(0))

    for _ in range(int(dice.between(20, 120))):
        scalar = damping * (scalar + 0.7 * change(scalar + 0.35 * change(scalar + 0.23 * change(scalar))))
    side = 2 * round(_CELLS * dice.scale(0.6, 2.5))
    spectrum, half = torch.zeros(2, side, side // 2 + 1, dtype=scalar.dtype), _CELLS // 2
    spectrum[:, torch.arange(-half, half), : half + 1] = (to_velocity * scalar).roll(half, 1)
    return torch.fft.irfft2(spectrum).tile(1, -(-size[0] // side), -(-size[1] // side))[:, : size[0], : size[1]]


def _sliced(size: Size, dice: Dice) -> Tensor:
    """A plane through three-dimensional turbulence, which has sources and sinks, and calm and lively parts."""
    shape = dice.between(2.3, 3.2), dice.scale(80, 400), dice.scale(6, 30)
    velocity = _curl(dice.clouds(size, *shape)) + dice.between(0.2, 0.7) * torch.stack(
        torch.gradient(dice.clouds(size, *shape))[::-1]
    )
    return velocity * (0.3 * dice.clouds(size, 2, 200, 60)).exp()


def _vortices(size: Size, dice: Dice) -> Tensor:
    """Lamb-Oseen vortices."""
    velocity = torch.zeros(2, *size)
    for _ in range(int(dice.scale(1, 16))):
        (x, y), core = dice.axes(size, 0), dice.scale(8, 60)
        square = (x**2 + y**2) / core**2 + 1e-6
        velocity += dice.normal(1) * torch.stack([-y, x]) / core * -(-square).expm1() / square
    return velocity


def _shear(size: Size, dice: Dice) -> Tensor:
    """Mixing layers and jets that meander."""
    stream, turn = torch.zeros(size), dice.between(0, 2 * math.pi)
    bends = dice.scale(0.3, 12) * dice.clouds(size, 3, 400, 100)
    for _ in range(int(dice.between(1, 4))):
        thickness = dice.scale(5, 70)
        across = (dice.axes(size, turn)[1] + bends) / thickness
        stream += dice.normal(1) * thickness * (across.tanh() if dice.chance(0.5) else torch.logaddexp(across, -across))
    return _curl(stream)


def _waves(size: Size, dice: Dice) -> Tensor:
    """The orbits of surface water under a few trains of waves."""
    velocity, heading, length = torch.zeros(2, *size), dice.between(0, 2 * math.pi), dice.scale(40, 250)
    for _ in range(6):
        turn = heading + dice.between(-0.6, 0.6)
        phase = dice.axes(size, turn)[0] * 2 * math.pi / (length * dice.scale(0.6, 1.6))
        velocity += dice.normal(1) * torch.tensor([math.cos(turn), math.sin(turn)]).view(2, 1, 1) * phase.cos()
    return velocity


_MOTIONS: tuple[Callable[[Size, Dice], Tensor], ...] = (
    _stirred,
    _stirred,
    _stirred,
    _sliced,
    _vortices,
    _shear,
    _shear,
    _waves,
)


def _displacement(size: Size, dice: Dice) -> Tensor:
    """Where a steady velocity, with a current added, takes each pixel in one frame."""
    velocity = _MOTIONS[int(dice.between(0, len(_MOTIONS)))](size, dice)
    steepest = torch.stack(torch.gradient(velocity, dim=(1, 2))).abs().max()
    velocity *= min(dice.scale(1, 12) / velocity.norm(dim=0).max(), 0.6 / steepest)
    velocity *= 0.02 if dice.chance(0.06) else 1  # a nearly uniform stream
    velocity += dice.scale(0.2, 4) * dice.normal(2, 1, 1)
    points = grid = pixel_grid(*size)[None]
    for _ in range(4):
        points = points + sampled(velocity[None], points + sampled(velocity[None], points) / 8) / 4
    return (points - grid)[0]


def particle_frames(flow: Tensor, frames: int, dice: Dice) -> Tensor:
    """(T, 1, H, W) of uint8: Gaussian spots that follow a flow (2, H, W), and may drift through the sheet of light."""
    height, width = flow.shape[1:]
    count = round(dice.scale(0.025, 0.12) * (height + 2 * _MARGIN) * (width + 2 * _MARGIN))
    span = torch.tensor([[width], [height]]) + 2 * _MARGIN
    points = dice.uniform(2, count) * span - _MARGIN
    sigma = dice.between(0.45, 1.05) * (1 + dice.between(0, 0.3) * (2 * dice.uniform(count) - 1))
    depth, drift = dice.between(0.3, 1.5) * (2 * dice.uniform(count) - 1), dice.scale(0.003, 0.2) * dice.normal(count)
    pictures, brightness = torch.zeros(frames, height * width), dice.between(0.5, 1)
    for frame, picture in enumerate(pictures):
        near = points.round()[..., None] + torch.arange(-4, 5)
        profile = (-(((near - points[..., None]) / sigma[:, None]) ** 2) / 2).exp()
        clamped = near.clamp_min(0).minimum(torch.tensor([width - 1, height - 1]).view(2, 1, 1))
        (across, down), (columns, rows) = profile * (near == clamped), clamped.long()
        light = brightness * (-((depth + frame * drift) ** 2)).exp()[:, None, None] * down[:, :, None] * across[:, None]
        picture.index_add_(0, (rows[:, :, None] * width + columns[:, None]).flatten(), light.flatten())
        points = (points + sampled(flow[None], points[None, :, None])[0, :, 0] + _MARGIN) % span - _MARGIN
    return filmed(pictures.view(frames, 1, height, width), dice, 0, 5.0)


def dye_frames(flow: Tensor, frames: int, dice: Dice) -> Tensor:
    """The last frame is a texture, and each earlier one shows what will land there."""
    size = flow.shape[1], flow.shape[2]
    dye = texture(size, dice, built=False) * (dice.between(0.1, 0.3) * dice.clouds(size, 1.2, 40, 3)).exp()
    coefficients, grid = spline_coefficients(dye[None, None], 0.6), pixel_grid(*size)
    pictures, shift = [], torch.zeros_like(flow)[None]
    for _ in range(frames):
        pictures.append(spline_jet(coefficients, grid + shift)[0, :1])
        shift = shift + sampled(flow[None], grid + shift)
    return filmed(torch.stack(pictures[::-1]), dice, 0, 2.0)


def fluid_scene(frames: int, size: Size, dice: Dice) -> tuple[Tensor, Tensor]:
    """Frames (T, 1, H, W) of uint8, and the flow from each to the next, which is steady."""
    flow = _displacement((size[0] + 2 * _MARGIN, size[1] + 2 * _MARGIN), dice)
    pictures = (particle_frames if dice.chance(0.8) else dye_frames)(flow, frames, dice)
    inside = ..., slice(_MARGIN, -_MARGIN), slice(_MARGIN, -_MARGIN)
    return pictures[inside].clone(), flow[inside].repeat(frames - 1, 1, 1, 1)
