"""What TensorBoard shows of a prior in training."""

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from fluidmodel.priors.field import FieldOfExperts
from fluidmodel.report.figures import Curves, line_plots, ranked, sheet, signed_sheet
from fluidmodel.report.flow import coloured, top_speed
from fluidmodel.report.run import Run
from fluidmodel.training.loop import Check

_BINS = 61


def _enlarged(pictures: Tensor, side: int) -> Tensor:
    return interpolate(pictures, scale_factor=max(1, side // pictures.shape[-2]))


def _histograms(responses: dict[str, Tensor]) -> Curves:
    """Densities of responses (B, K, ...), each filter's in units of its deviation on the first set."""
    first = next(iter(responses.values())).transpose(0, 1).flatten(1)
    unit = first.square().mean(1, keepdim=True).sqrt().clamp_min(1e-12)
    centres, curves = torch.linspace(-12, 12, _BINS), {}
    half = float(centres[1] - centres[0]) / 2
    for label, values in responses.items():
        scaled = (values.transpose(0, 1).flatten(1) / unit).cpu()
        density = scaled.histc(_BINS, -12 - half, 12 + half) / (scaled.numel() * 2 * half)
        curves[label] = centres, density.where(density > 0, torch.nan)
    return curves


@torch.no_grad()
def show_check(report: Run, prior: FieldOfExperts, check: Check) -> None:
    for name, value in {**check.figures, "validation_psnr": check.psnr}.items():
        if value is not None:
            report.scalar(name, value, check.step)
    experts = prior.experts()
    filters = experts.filters.transpose(2, 3).flatten(3)  # a filter's frames lie side by side
    is_flow = prior.channels == 2
    filters = torch.cat(filters.split(1, 1), 3) if is_flow else filters  # as do u and v
    report.picture("filters", signed_sheet(_enlarged(filters, 48), max(4, 12 // prior.frames)), check.step)
    alphas = experts.alphas[0].T
    terms = {f"term {index + 1}" if len(alphas) > 1 else "α": ranked(row) for index, row in enumerate(alphas)}
    report.picture("alphas", line_plots({"The experts' weights": terms}, "expert"), check.step)

    data, model = check.examples()
    label = "denoised" if prior.adaptive else "estimated" if prior.flow_preset else "samples"
    pairs = torch.stack([data, model], 1)[:16, :, :, data.shape[2] // 2]
    if is_flow:  # a crop's mean flow would hide what differs
        pairs = pairs - pairs[:, :1].mean((3, 4), keepdim=True)
        pairs = torch.stack([coloured(pair, top_speed(pair[0])) for pair in pairs])
    elif data.shape[-1] == prior.size:  # nothing holds a patch's mean
        pairs = pairs - pairs.mean((3, 4), keepdim=True) + 0.5
    report.picture("samples", sheet(_enlarged(pairs.flatten(0, 1), 96), 8), check.step)
    curves = _histograms({"data": experts.responses(data), label: experts.responses(model)})
    report.picture("responses", line_plots({"Filter responses": curves}, "deviations", log=True), check.step)
