"""Depth scenes under a moving camera, with moving objects.

A scene is a stack of layers, each with a smooth inverse depth, a texture and an outline, all laid out in the middle
frame. Any other frame finds, for each pixel, the point of each layer that lands there. So the flow is exact, and layers
hide each other as solid things do.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from fluidmodel.core.pyramids import pixel_grid, resized, sampled
from fluidmodel.synthetic.textures import Dice, Size, filmed, texture

_MARGIN = 32  # pixels of each layer beyond the picture
_FINE = 2  # samples of texture along a pixel


@dataclass(frozen=True)
class _Layer:
    surface: Tensor  # inverse depth, and the pixels a frame by which it bends across and down; with the margin
    paint: Tensor  # brightness and opacity, finer
    poses: Tensor  # (T, 6): translation and rotation against the camera, in each frame

    def shift(self, frame: int, points: Tensor, focal: float) -> Tensor:
        """How far the points (2, H, W) of the layout have moved in a frame."""
        centre = (points.new_tensor(points.shape[:0:-1]).view(2, 1, 1) - 1) / 2
        rays = torch.cat([(points - centre) / focal, torch.ones_like(points[:1])])
        translation, (x, y, z) = self.poses[frame, :3], self.poses[frame, 3:].tolist()
        rotation = torch.linalg.matrix_exp(torch.tensor([[0, -z, y], [z, 0, -x], [-y, x, 0]]))
        nearness, bending = sampled(self.surface[None], points[None] + _MARGIN)[0].split([1, 2])
        moved = torch.tensordot(rotation, rays, 1) + translation.view(3, 1, 1) * nearness
        return focal * (moved[:2] / moved[2].clamp_min(0.2) - rays[:2]) + (frame - (len(self.poses) - 1) // 2) * bending


def _outline(size: Size, dice: Dice) -> Tensor:
    """The opacity of a box, a pole, a rounded thing or a bush."""
    kind, radius = dice.between(0, 1), min(size) * dice.scale(0.06, 0.35)
    along, across = dice.axes(size, dice.between(-0.1, 0.1) if dice.chance(0.4) else None)
    if kind < 0.35:
        inside = torch.minimum(radius - along.abs(), radius * dice.scale(0.5, 3) - across.abs())
    elif kind < 0.5:
        inside = torch.minimum(
            dice.scale(3, 20) - (along + 6 * dice.clouds(size, 2, 300, 80)).abs(), 3 * radius - across.abs()
        )
    else:
        inside = radius - torch.hypot(along, across * dice.scale(0.5, 2))
        if kind < 0.88:
            inside += 0.15 * radius * dice.clouds(size, 2.2, 3 * radius, 10)
        else:
            inside = 0.1 * inside + 0.06 * radius * dice.clouds(size, 1.5, 80, 12)
    return (inside + 0.5).clamp(0, 1)


def _path(frames: int, speed: Tensor, shake: float, dice: Dice) -> Tensor:
    """Poses (T, 6) from steps of about `speed`. The middle frame's is zero."""
    poses = (speed + shake * speed.abs() * dice.normal(frames, 6)).cumsum(0)
    return poses - poses[(frames - 1) // 2]


def _layers(frames: int, size: Size, focal: float, landscape: bool, dice: Dice) -> list[_Layer]:
    """From the farthest to the nearest, whose inverse depth is about 1."""
    whole = size[0] + 2 * _MARGIN, size[1] + 2 * _MARGIN
    fine = whole[0] * _FINE, whole[1] * _FINE
    slowing = min(1, max(size) / (30 * frames))  # or the camera of a long clip would fly into the scene
    pace = slowing * dice.scale(1.5, 8 if landscape else 16) / focal
    if landscape or dice.chance(0.35):  # a car: forwards, and turning a little
        speed, shake = dice.normal(6) * torch.tensor([0.2, 0.05, 0, 0.03, 0.1, 0.03]), dice.scale(0.003, 0.05)
        speed[2] = -focal / max(size) * 2
    else:  # a hand
        speed, shake = dice.normal(6) * torch.tensor([0.8, 0.4, 0.5, 0.15, 0.25, 0.3]), dice.scale(0.03, 0.6)
    camera = _path(frames, pace * speed, shake, dice)
    down = torch.linspace(0, 1, whole[0])[:, None].expand(whole)
    count = int(dice.between(2, 5) if landscape else dice.between(4, 14))
    layers = []
    for index, nearness in enumerate(((torch.arange(count) + dice.uniform(count)) / count).tolist()):
        slant = dice.axes(whole)[0] / max(whole)
        relief = dice.between(0, 0.8) * slant + dice.scale(0.005, 0.1) * dice.clouds(whole, 2.5, 250, 20)
        poses, paint, bending = camera, texture(fine, dice, built=not landscape), torch.zeros(2, *whole)
        if landscape:  # ridge behind ridge, each sloping towards the camera
            top = 0.2 + 0.6 * nearness * bool(index)
            crest = (
                top
                + dice.between(-0.5, 0.5) * torch.linspace(-1, 1, fine[1])
                + 0.06 * dice.clouds((2, fine[1]), 1.6, 600, 8)[0]
            )
            opacity = (torch.arange(fine[0])[:, None] - crest * fine[0]).clamp(0, 1)
            nearness, relief = 0.15 + 0.7 * nearness, relief + 1.2 * (down - top)
        else:
            opacity, nearness = _outline(fine, dice), 0.1 + 0.9 * nearness
            if index == 0 and dice.chance(0.6):  # the ground
                relief = relief + dice.between(1, 4) * (down - dice.between(0.2, 0.7)).clamp_min(0)
            elif index and dice.chance(0.25):
                poses = camera + _path(frames, 0.4 * pace * dice.normal(6), 0.05, dice)
            if dice.chance(0.2):  # cloth, foliage or water
                bending = (
                    slowing * dice.scale(0.1, 1) * torch.stack([dice.clouds(whole, 2.5, 400, 30) for _ in range(2)])
                )
        opacity = opacity if index else torch.ones(fine)
        layers.append(
            _Layer(
                torch.cat([nearness * (1 + relief[None]).clamp_min(0.05), bending]),
                torch.stack([paint, opacity]),
                poses,
            )
        )
    return layers


def rigid_scene(frames: int, size: Size, dice: Dice, *, landscape: bool = False) -> tuple[Tensor, Tensor]:
    """Frames (T, 1, H, W) of uint8, and the flow from each to the next.

    A landscape is ridges under a steady forward flight and a steady light. Other scenes hold separate things, and their
    exposure and shadows may change.
    """
    focal, grid = max(size) * dice.between(0.8, 1.5), pixel_grid(*size)
    fine = size[0] * _FINE, size[1] * _FINE
    fine_grid = pixel_grid(*fine) + _FINE * _MARGIN
    pictures, flows = torch.zeros(frames, 1, *fine), torch.zeros(frames - 1, 2, *size)
    for layer in _layers(frames, size, focal, landscape, dice):
        for frame in range(frames):
            points = grid
            for _ in range(6 * bool(layer.poses[frame].any())):
                points = grid - layer.shift(frame, points, focal)
            paint, opacity = sampled(layer.paint[None], fine_grid + _FINE * resized((points - grid)[None], fine))[0]
            pictures[frame].lerp_(paint, opacity)
            if frame < frames - 1:
                flow = layer.shift(frame + 1, points, focal) - layer.shift(frame, points, focal)
                flows[frame] = flow.where(
                    torch.avg_pool1d(opacity, _FINE).unflatten(0, (-1, _FINE)).mean(1) > 0.5, flows[frame]
                )
    # A sensor's cells average over their area. With gaps between them, or in a rendering, fine texture aliases.
    cells = pictures.unflatten(3, (-1, _FINE)).unflatten(2, (-1, _FINE))
    pictures = cells.mean((3, 5)).lerp(cells[:, :, :, 0, :, 0], dice.between(0, 1) ** 2)
    if not landscape and dice.chance(0.5):
        shade = dice.between(0, 0.25) * (3 * dice.clouds(size, 2, 200, 30) - 3).sigmoid()
        drift = (3 * dice.normal(2)).round().int().tolist()
        for frame, picture in enumerate(pictures):
            shadow = shade.roll([frame * step for step in drift], (0, 1))
            picture *= (1 - shadow) * math.exp(dice.between(-0.05, 0.05))
    return filmed(pictures, dice, dice.between(0.1, 0.6), 2.5), flows
