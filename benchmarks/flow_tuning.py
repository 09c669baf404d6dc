"""Tune a flow preset on rendered pairs, one setting at a time. No real footage is read."""

import argparse

import torch

import fluidmodel as fm
from fluidmodel.flow.estimation import FlowEstimator

SEED = 100  # the priors are trained with seed 0


def rendered(kind):
    size = {"width": 192, "height": 192} if kind == "fluid" else {}
    return list(fm.synthetic_flows(kind, 16 if kind == "landscape" else 48, seed=SEED, **size))


def error(clips, preset, prior, changes, score=fm.endpoint_error):
    """The geometric mean over the clips of their mean error."""
    first, second = torch.stack([clip.frames for clip in clips], 1)
    flow = fm.optical_flow(first, second, preset, prior=prior, **changes)
    return float(score(flow, torch.cat([clip.flow for clip in clips])).mean((1, 2)).log().mean().exp())


def tuned(clips, preset, prior, keys, score=fm.endpoint_error, factors=(2, 1.4), **fixed):
    settings = FlowEstimator(preset, prior, fixed).settings
    changes = fixed | {key: getattr(settings, key) for key in keys}
    best = error(clips, preset, prior, changes, score)
    for factor in factors:
        for key in keys:
            for step in (factor, 1 / factor):
                start = best
                while True:
                    trial = changes | {key: float(f"{changes[key] * step:.2g}")}
                    if not (found := error(clips, preset, prior, trial, score)) < 0.997 * best:
                        break
                    best, changes = found, trial
                if best < start:
                    break
    return changes, best


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("kind", choices=["rigid", "landscape", "fluid"])
    arguments.add_argument("preset")
    arguments.add_argument("keys", nargs="*", default=["weight"])
    arguments.add_argument("--prior")
    options = arguments.parse_args()
    score = fm.angular_error if options.kind == "landscape" else fm.endpoint_error  # as the published table has it
    changes, best = tuned(rendered(options.kind), options.preset, options.prior, options.keys, score)
    print(f"{score.__name__} {best:.4f} with {changes}")


if __name__ == "__main__":
    main()
