"""One energy gradient: the fused loop beside eager autograd on the same field, written as a user would."""

import torch
from harness import header, machine, row, seconds
from torch.nn.functional import conv2d

import fluidmodel as fm

SHAPES = {"321 × 481": (1, 1, 321, 481), "1080 × 1920": (1, 1, 1080, 1920), "200 of 15 × 15": (200, 1, 15, 15)}


def plain_energy(prior):
    filters, alphas = prior.filters.detach(), prior.alphas.detach()
    return lambda x: (alphas * torch.log1p(conv2d(x, filters).square() / 2).sum((0, 2, 3))).sum()


def autograd(energy, images):
    x = images.clone().requires_grad_()
    return torch.autograd.grad(energy(x), x)[0]


def main():
    print(machine())
    header("filters", "images", "ms", "autograd, ms", "ratio", "largest error over largest value")
    for count, size in ((24, 5), (48, 7)):
        prior = fm.FieldOfExperts(count, size)
        for name, shape in SHAPES.items():
            x, repeats = torch.rand(shape), 5 if shape[2] > 1000 else 31
            ours, found = seconds(lambda prior=prior, x=x: prior.gradient(x), repeats)
            peer, expected = seconds(lambda prior=prior, x=x: autograd(plain_energy(prior), x), repeats)
            error = (found - expected).abs().max() / expected.abs().max()
            times = f"{1000 * ours:.1f}", f"{1000 * peer:.1f}", f"{peer / ours:.1f}×"
            row(f"{count} of {size} × {size}", name, *times, f"{error:.0e}")


if __name__ == "__main__":
    main()
