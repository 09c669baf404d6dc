"""What each form of flow prior earns. Every weight is tuned on rendered pairs, and only then meets the real ones."""

from functools import cache
from pathlib import Path
from statistics import fmean

import torch
from flow import mean_error, pairs
from flow_tuning import rendered, tuned
from harness import header, parser, row

import fluidmodel as fm
from fluidmodel.synthetic.flows import FlowClip
from fluidmodel.synthetic.fluid import dye_frames
from fluidmodel.synthetic.textures import Dice

SOLVER = {"rigid": fm.ThroughFlow(steps=600), "fluid": fm.ThroughFlow(steps=1000, batch=4, crop=96, preset="fluid")}
PUBLISHED = {"n_filters": 16, "size": 3, "separate": True}
FORMS = {
    "cd": PUBLISHED,
    "separate3": PUBLISHED,
    "joint3": {"n_filters": 18, "size": 3, "group_size": 3},
    "joint5": {"n_filters": 18, "size": 5, "group_size": 3},
}
HAND_PICKED = {"quadratic": 30.0, "charbonnier": 2.0, "lorentzian": 0.1}  # the weights that the search starts from


@cache
def database(kind):
    return list(fm.synthetic_flows(kind))


def trained(path, form, data, method):
    if not path.exists():
        fm.train_prior(fm.FieldOfExperts(channels=2, **FORMS[form]), data(), method).save(path)
    return fm.load_prior(path)


def forms(data, kind, folder):
    clips, examples = rendered(kind), pairs(data, "middlebury" if kind == "rigid" else kind)
    header(kind, "rendered, px", "real, px", "tuned")

    def report(label, prior, keys, **start):
        changes, best = tuned(clips, kind, prior, keys, **start)
        real = fmean(mean_error(fm.optical_flow(a, b, kind, prior=prior, **changes), truth) for a, b, truth in examples)
        row(label, f"{best:.4f}", f"{real:.4f}", {key: changes[key] for key in keys})

    for penalty, weight in HAND_PICKED.items():
        keys = ["weight"] + ["spatial_scale"] * (penalty != "quadratic")
        report(penalty, None, keys, spatial="first_order", spatial_penalty=penalty, weight=weight)
    for form in FORMS:
        method = fm.ContrastiveDivergence() if form == "cd" else SOLVER[kind]
        report(form, trained(folder / f"{kind}_{form}.pt", form, lambda: database(kind), method), ["weight"])


def yosemite(data, folder):
    """The published row that is trained on Yosemite. Its prior and its weight come from one other frame's flow."""
    field, dice = fm.read_flow(data / "flow/yosemite/cloudless/yos_flow_10.flo"), Dice(torch.Generator().manual_seed(0))
    prior = trained(folder / "yosemite_cd.pt", "cd", lambda: field[None], fm.ContrastiveDivergence())
    terrain = field[:, int(field.isnan().any(2).any(0).nonzero().max()) + 1 :]
    clips = [FlowClip(dye_frames(terrain, 2, dice), terrain[None]) for _ in range(16)]
    changes, _ = tuned(clips, "roth_black", prior, ["weight"], fm.angular_error)
    ((first, second, truth),) = pairs(data, "yosemite")
    flow = fm.optical_flow(first, second, "roth_black", prior=prior, **changes)
    offset = (flow - truth).flatten(1).nanmedian(1).values.view(2, 1, 1)
    header("trained on Yosemite, degrees", "cloudless", "without the median offset", "tuned")
    row("roth_black", *(f"{mean_error(each, truth, fm.angular_error):.2f}" for each in (flow, flow - offset)), changes)


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--priors", type=Path, default=Path("outputs/flow_priors"), help="trained if not there")
    arguments.add_argument("--parts", nargs="+", choices=[*SOLVER, "yosemite"], default=[*SOLVER, "yosemite"])
    options = arguments.parse_args()
    for part in options.parts:
        yosemite(options.data, options.priors) if part == "yosemite" else forms(options.data, part, options.priors)


if __name__ == "__main__":
    main()
