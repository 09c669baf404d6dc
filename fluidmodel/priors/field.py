"""Fields of experts (Roth and Black 2005), and a form of them that is trained to denoise (docs/priors.md)."""

import math
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from fluidmodel.core.checkpoint import write_checkpoint
from fluidmodel.core.devices import Seed, cpu_generator
from fluidmodel.core.errors import FluidModelError, check_count, check_positive
from fluidmodel.core.files import PathLike
from fluidmodel.core.frames import Array, as_tensor, check_finite, to_float
from fluidmodel.kernels.experts import Experts
from fluidmodel.priors.colour import in_colour

Sigma = float | Tensor | None

MAX_COEFFICIENTS = 2**24
# What an adaptive field is trained for. Beyond it, the experts keep their shape relative to σ.
SIGMA_RANGE = (4.0, 60.0)
_MIDDLE_SIGMA = 25.0
# Each group of an adaptive field starts with these Student-t terms: the sum of their α over the groups, and their s·σ².
# The last is negative. It cancels the pull of the others on strong edges, which a single term keeps blunting.
_TERM_ALPHAS, _TERM_SCALES = (0.18, 0.15, -0.36), (240.0, 16.0, 2.4)


def _noise(shape: tuple[int, ...], group_size: int, generator: torch.Generator) -> Tensor:
    return torch.randn(shape, generator=generator) * (50 / math.sqrt(math.prod(shape[1:])))


def _wavelets(shape: tuple[int, ...], group_size: int, generator: torch.Generator) -> Tensor:
    """Gabor filters. The groups spiral over the frequencies, and those of one group differ in phase."""
    count, channels, *sides = shape
    group, member = torch.arange(count) // group_size, torch.arange(count) % group_size
    radius, angle = 0.5 + 2.6 * ((group + 0.5) * group_size / count) ** 0.8, group * math.pi * (3 - math.sqrt(5))
    frequencies = torch.stack([5 * (group * math.sqrt(2) % 1 - 0.5), radius * angle.sin(), radius * angle.cos()], 1)
    lengths = torch.tensor(sides)
    places = torch.cartesian_prod(*map(torch.arange, sides)) - (lengths - 1) / 2
    places = places - 0.4 * torch.randn(count, 1, 3, generator=generator) * (lengths > 1)
    window = (-(places * 4.5 / lengths).square().sum(2) / 2).exp()
    waves = window * ((places * frequencies[:, None]).sum(2) + (member * math.pi / 2 + group)[:, None]).cos()
    colours = torch.randn(count // group_size, channels, 1, generator=generator)[group]
    return normalize((colours * waves[:, None]).flatten(1)).view(shape)


class FieldOfExperts(nn.Module):
    """E(x) = Σ_patches Σᵢ αᵢ log(1 + ½ (Jᵢ·patch)²), with zero-mean filters J for values in 0..1.

    size, frames, channels: the shape of a filter. Flow has 2 channels.
    group_size: each expert sees the sum of this many squared responses.
    separate: each expert sees one channel, as in the published prior for flow. The groups take the channels in turn.
    adaptive: the form that is trained through the denoiser. Its groups overlap by learned weights, each has three
        Student-t terms, and those depend on the noise level `sigma`. A second such field in it fills holes.

    On a picture of a filter's size there is one patch, and the field is a product of experts.
    """

    KIND: ClassVar[str] = "prior"
    filter_means: Tensor
    seen: Tensor

    def __init__(
        self,
        n_filters: int = 24,
        size: int = 5,
        *,
        channels: int = 1,
        frames: int = 1,
        group_size: int = 1,
        separate: bool = False,
        adaptive: bool = False,
        seed: Seed = 0,
    ) -> None:
        super().__init__()
        counts = {
            "n_filters": n_filters,
            "size": size,
            "channels": channels,
            "frames": frames,
            "group_size": group_size,
        }
        for name, count in counts.items():
            check_count(name, count)
        if n_filters % group_size:
            raise FluidModelError(f"n_filters={n_filters} must be a multiple of group_size={group_size}.")
        if size * frames == 1:
            raise FluidModelError("A zero-mean filter of one pixel is zero. Give a size of 2 or more.")
        if n_filters * max(n_filters, channels * frames * size**2) > MAX_COEFFICIENTS:
            raise FluidModelError(
                f"This field is past the limit of {MAX_COEFFICIENTS} numbers. Use fewer or smaller filters."
            )
        self.n_filters, self.size, self.channels, self.frames, self.group_size = map(int, counts.values())
        self.separate, self.adaptive = bool(separate), bool(adaptive)
        self.flow_preset: str | None = None  # of the flow solver that it was trained through
        self.training_state: dict[str, Any] | None = None  # what `train_prior` needs to resume

        groups, shape = n_filters // group_size, (n_filters, channels, frames, size, size)
        self.weights = nn.Parameter((_wavelets if adaptive else _noise)(shape, group_size, cpu_generator(seed)))
        self.register_buffer("filter_means", torch.zeros(n_filters, channels, 1, 1, 1))  # not zero in some .foe files
        seen = torch.eye(channels)[torch.arange(n_filters) // group_size % channels] if separate else torch.ones(1, 1)
        self.register_buffer("seen", seen[..., None, None, None], persistent=False)
        members = torch.eye(groups).repeat_interleave(group_size, 1)
        if adaptive:
            self.membership = nn.Parameter(members + 0.025)
            self.log_shapes = nn.Parameter(torch.zeros(groups, 3, 2, len(_TERM_ALPHAS)))  # power of log σ; α or s; term
            # Noise hides the finest detail, so filters that denoise ignore it, and fill holes no better than a spline.
            twins = self.weights, self.membership, self.log_shapes[:, :1]
            self.for_holes = nn.ParameterList(twin.detach().clone() for twin in twins)
        else:
            self.register_buffer("membership", members, persistent=False)
            self.log_alphas = nn.Parameter(torch.full((groups,), math.log(1.5 * channels / groups)))

    @property
    def device(self) -> torch.device:
        return self.weights.device

    @property
    def settings(self) -> dict[str, Any]:
        names = ("n_filters", "size", "channels", "frames", "group_size", "separate", "adaptive")
        return {name: getattr(self, name) for name in names}

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self.settings.items())

    @property
    def filters(self) -> Tensor:
        """(K, C, size, size), or (K, C, frames, size, size) in space and time."""
        return self.experts().filters.squeeze(2)

    @property
    def alphas(self) -> Tensor:
        """One for each group, or (groups, 3) for an adaptive field."""
        return self.experts().alphas[0].squeeze(1)

    def experts(self, sigma: Sigma = None, channels: int | None = None, holes: bool = False) -> Experts:
        """The numbers of the energy, for one noise level or for one an item. A grey field extends to 3 channels."""
        levels = torch.as_tensor(_MIDDLE_SIGMA if sigma is None else sigma).to(self.weights).reshape(-1)
        if channels == 3 and self.channels == 1:
            return in_colour(self.experts(levels / math.sqrt(3), holes=holes))
        if channels not in (None, self.channels):
            raise FluidModelError(f"The prior has channels={self.channels}, but the input has {channels}.")
        weights = self.for_holes[0] if self.adaptive and holes else self.weights
        filters = (weights - weights.mean((2, 3, 4), keepdim=True) + self.filter_means) * self.seen
        if not self.adaptive:
            alphas = self.log_alphas.exp()[None, :, None]
            return Experts(filters, self.membership, alphas, torch.ones_like(alphas))
        check_positive("sigma", float(levels.min()))
        octave = (levels.clamp(*SIGMA_RANGE) / _MIDDLE_SIGMA).log()
        powers = torch.stack([torch.ones_like(octave), octave, octave**2 / 2], 1)
        _, membership, log_shapes = self.trained_parts(holes)
        alphas, scales = torch.einsum("bp,gpkm->kbgm", powers[:, : log_shapes.shape[1]], log_shapes).exp()
        return Experts(
            normalize(filters.flatten(1)).view_as(filters),
            normalize(membership).square(),
            alphas * alphas.new_tensor(_TERM_ALPHAS) * (self.channels / len(self.membership)),
            scales * scales.new_tensor(_TERM_SCALES) * (255 / levels[:, None, None]) ** 2,
        )

    def trained_parts(self, holes: bool) -> list[Tensor]:
        """An adaptive field's filters, memberships and shapes, for one of its two tasks."""
        return list(self.for_holes) if holes else [self.weights, self.membership, self.log_shapes]

    def check_fits(self, shape: tuple[int, ...]) -> None:
        """`shape` ends in (T, H, W)."""
        frames, height, width = shape[-3:]
        if min(height, width) < self.size:
            raise FluidModelError(
                f"The picture is {width} × {height}, smaller than the prior's {self.size} × {self.size} filters. "
                "Give a larger one."
            )
        if frames < self.frames:
            raise FluidModelError(f"The prior's filters span {self.frames} frames, but the input has {frames}.")

    def prepare(self, images: Array, sigma: Sigma = None) -> tuple[Experts, Tensor]:
        """The experts for these images or clips, and the same as floats (B, C, T, H, W)."""
        x = images if isinstance(images, Tensor) else as_tensor(images, "images")
        if x.ndim not in (4, 5) or len(x) == 0:
            raise FluidModelError(
                f"A prior takes a batch of images (B, C, H, W) or of clips (B, T, C, H, W), not {tuple(x.shape)}."
            )
        x = x if x.dtype == torch.float64 else to_float(x)
        x = x[:, :, None] if x.ndim == 4 else x.transpose(1, 2)
        self.check_fits(x.shape)
        experts = self.experts(sigma, x.shape[1])
        if len(experts.alphas) not in (1, len(x)):
            raise FluidModelError(f"sigma must be one number, or one for each of the {len(x)} items.")
        return experts.to(x.device), x

    def energy(self, images: Array, sigma: Sigma = None) -> Tensor:
        """−log p up to a constant, (B,), for images (B, C, H, W) or clips (B, T, C, H, W). Autograd can follow it."""
        experts, x = self.prepare(images, sigma)
        check_finite(x, "The images")
        return experts.energy(x)

    @torch.no_grad()
    def energy_and_gradient(self, images: Array, sigma: Sigma = None) -> tuple[Tensor, Tensor]:
        """Both from the fused loop: the energy to give a sampler. An item with NaN pixels has a NaN energy."""
        experts, x = self.prepare(images, sigma)
        energy, gradient = experts.energy_and_gradient(x)
        return energy, gradient.transpose(1, 2).reshape(images.shape)

    def gradient(self, images: Array, sigma: Sigma = None) -> Tensor:
        """The gradient of `energy` with respect to values in 0..1, shaped as `images`."""
        energy, gradient = self.energy_and_gradient(images, sigma)
        check_finite(energy, "The images")
        return gradient

    def save(self, path: PathLike) -> None:
        content = {"settings": self.settings, "weights": self.state_dict(), "training": self.training_state}
        write_checkpoint(path, self.KIND, content | {"flow_preset": self.flow_preset})

    @classmethod
    def from_checkpoint(cls, content: dict[str, Any]) -> "FieldOfExperts":
        field = cls(**content["settings"])
        field.load_state_dict(content["weights"])
        field.training_state, field.flow_preset = content["training"], content.get("flow_preset")
        return field
