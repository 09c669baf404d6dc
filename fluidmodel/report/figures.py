"""Plots and picture sheets, each returned as a (3, H, W) uint8 image."""

import warnings
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from torch import Tensor
from torch.nn.functional import pad

from fluidmodel.core.frames import to_bytes

Curves = Mapping[str, tuple[Tensor, Tensor]]  # label: (x, y)


def render(figure: Figure) -> Tensor:
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return torch.from_numpy(np.array(canvas.buffer_rgba())[..., :3]).permute(2, 0, 1)


def ranked(values: Tensor) -> tuple[Tensor, Tensor]:
    """Values as a curve over 1, 2, 3 and so on."""
    return torch.arange(1, len(values) + 1), values


def line_plots(panels: Mapping[str, Curves], x_label: str, *, log: bool = False) -> Tensor:
    """One titled panel for each set of curves."""
    figure = Figure(figsize=(1 + 4.6 * len(panels), 3.8), layout="constrained")
    for axes, (title, curves) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        for label, (x, y) in curves.items():
            axes.plot(x.cpu().numpy(), y.cpu().numpy(), label=label, marker="." if len(x) < 20 else "")
        axes.set(title=title, xlabel=x_label, yscale="log" if log else "linear")
        axes.grid(alpha=0.3)
        axes.legend(fontsize="small")
    return render(figure)


def embedding_plots(embeddings: Mapping[str, Tensor], fps: float) -> Tensor:
    """The path of the first three coordinates of each embedding, coloured by time."""
    figure = Figure(figsize=(1 + 4.6 * len(embeddings), 4.4), layout="constrained")
    for index, (title, embedding) in enumerate(embeddings.items(), 1):
        path = pad(embedding[:, :3].cpu(), (0, max(0, 3 - embedding.shape[1]))).numpy()
        axes = figure.add_subplot(1, len(embeddings), index, projection="3d", title=title)
        axes.plot(*path.T, color="0.7", linewidth=0.5)
        points = axes.scatter(*path.T, c=np.arange(len(path)) / fps, s=6)
        axes.tick_params(labelsize="x-small", pad=0)
    figure.colorbar(points, ax=figure.axes, label="seconds", shrink=0.7, pad=0.08)
    return render(figure)


def count_table(counts: Tensor, rows: Sequence[str], columns: Sequence[str], title: str) -> Tensor:
    """True labels down and answers across, shaded by each row's shares."""
    side = min(16, 3.5 + 0.5 * len(rows))
    figure = Figure(figsize=(side + 0.5, side), layout="constrained")
    axes, shares = figure.subplots(), counts / counts.sum(1, keepdim=True).clamp_min(1)
    axes.imshow(shares.numpy(), cmap="Blues", vmin=0, vmax=1)
    for row, column in counts.nonzero().tolist():
        colour = "white" if shares[row, column] > 0.5 else "black"
        axes.text(column, row, f"{counts[row, column]}", ha="center", va="center", color=colour)
    axes.set_xticks(range(len(columns)), [name[:24] for name in columns], rotation=45, ha="right", parse_math=False)
    axes.set_yticks(range(len(rows)), [name[:24] for name in rows], parse_math=False)
    axes.set(title=title, xlabel="answer", ylabel="true label")
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of letters that the font lacks
        return render(figure)


def side_by_side(*clips: Tensor) -> Tensor:
    """Clips or images of one height, joined left to right with a white line between, as uint8."""
    count = min(len(clip) for clip in clips)
    return torch.cat([pad(to_bytes(clip[:count]).cpu(), (0, 4), value=255) for clip in clips], -1)[..., :-4]


def sheet(pictures: Tensor, columns: int) -> Tensor:
    """(N, C, H, W) pictures in a grid, with white lines between. torchvision's takes 2 s to import."""
    columns = min(columns, len(pictures))
    cells = pad(to_bytes(pictures).cpu(), (0, 2, 0, 2, 0, 0, 0, -len(pictures) % columns), value=255)
    return cells.unflatten(0, (-1, columns)).permute(2, 0, 3, 1, 4).flatten(3).flatten(1, 2).expand(3, -1, -1)


def signed_sheet(pictures: Tensor, columns: int) -> Tensor:
    """Pictures of either sign in a grid, each at its own contrast, with zero as mid grey."""
    scale = 8 * pictures.square().mean((1, 2, 3), keepdim=True).sqrt().clamp_min(1e-12)
    return sheet(pictures / scale + 0.5, columns)
