"""Waves over a sloping bed with a bar, by ray theory in NumPy: a sea that shares no code with the product."""

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from scipy.signal import lfilter


def wavenumber(omega, depth):
    low, high = 0 * omega * depth, omega**2 / 9.81 + omega / np.sqrt(9.81 * depth)
    for _ in range(30):
        middle = (low + high) / 2
        above = 9.81 * middle * np.tanh(middle * depth) > omega**2
        low, high = np.where(above, low, middle), np.where(above, middle, high)
    return low


def beach(seed, *, size=(110, 130), metres=2.5, seconds=160, fps=2, noise=1.0, waves=400, rough=False):
    """Frames (T, 1, H, W), with the shore near the top and seen from there, and the depth (H, W), 0 on the sand.

    rough: in the shallows waves outrun linear theory, sharpen and break; and a boat leaves a trail.
    """
    random = np.random.default_rng(seed)
    period, turn, approach = random.uniform(5, 9), random.uniform(-0.25, 0.25), random.uniform(-0.5, 0.5)
    rows, columns = np.indices(size) * metres - np.array([10, size[1] / 2])[:, None, None] * metres
    out, along = rows * np.cos(turn) + columns * np.sin(turn), columns * np.cos(turn) - rows * np.sin(turn)
    line = np.arange(0, 1.6 * max(size) * metres, 0.5)
    bar = random.uniform(0.15, 0.4) * np.exp(-(((line - random.uniform(45, 90)) / random.uniform(12, 25)) ** 2))
    profile = 0.2 + random.uniform(0.11, 0.17) * line ** (2 / 3) * (1 - bar)

    relative = 0.7 * 5 ** ((np.arange(waves) + random.random(waves)) / waves)
    energy = relative**-4 * np.exp(-1.25 * relative**-4) * 3.3 ** np.exp(-((relative - 1) ** 2) / 0.0128)
    omega = 2 * np.pi / period * relative
    k = wavenumber(omega[:, None], profile + rough * 0.25 * np.exp(-(profile**2) / 2))
    k_along = k[:, -1:] * np.sin(approach + random.normal(0, 0.3, (waves, 1))).clip(-0.9, 0.9)
    k_out = -np.sqrt(k**2 - k_along**2)
    index = (out.clip(0) / 0.5).round().astype(int).ravel()
    phase = (k_out.cumsum(1) * 0.5)[:, index] + k_along * along.ravel() + random.uniform(0, 7, (waves, 1))
    look = np.arctan2(along, out + 80).ravel()
    slope = (k_out[:, index] * np.cos(look) + k_along * np.sin(look)) * np.sinc(k[:, index] * metres / 2 / np.pi) ** 2
    fields = (slope * np.sqrt(energy)[:, None] * (k[:, index] * metres < 3.5)) * np.exp(1j * phase.astype(np.float32))
    times = np.arange(round(seconds * fps)) / fps
    shading = (np.exp(-1j * times[:, None] * omega) @ fields).reshape(-1, *size)
    shading /= gaussian_filter(shading.real.std(0), 5)
    bed = profile[index].reshape(size)
    foam = 25.0 * (shading.imag > 0.4 + bed**3)
    for now, time in enumerate(times[1:] * rough, 1):
        boat = 40 * np.exp(-((along - 4 * (time - 60)) ** 2 + (out - 170 - 0.2 * along) ** 2) / 30)
        foam[now] = np.maximum(foam[now], boat)
    foam = lfilter([0.5], [1, -0.6], foam, 0) + lfilter([0.03], [1, -0.98], foam, 0)
    shading = (shading + rough * (0.4j / (0.5 + bed) * shading**2 + foam)).real

    # Noise that is smooth down the picture, as rectifying leaves it, and slicks that drift.
    grain = gaussian_filter(random.normal(size=shading.shape), (0, 1, 0.4))
    slicks = gaussian_filter(random.normal(size=shading.shape), (12, 2, 3))
    levels = 120 + 5 * (shading + 0.1 * shading**2 + noise * (grain / grain.std() + slicks / slicks.std()))
    sand = 190 + 40 * gaussian_filter(random.normal(size=size), 1) + random.normal(size=shading.shape)
    frames = np.where(out > 0, levels, sand) * (np.abs(columns) < 70 + 0.5 * rows)
    depth = np.where(out > 0, bed, 0) * (frames[0] > 0)
    return torch.from_numpy(frames.round().clip(0, 255).astype(np.uint8))[:, None], torch.from_numpy(depth).float()
