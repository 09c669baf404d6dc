"""`Recognizer` on six built-in seas, beside the classic dynamic-texture classifier, and on six real clips.

Seeds from 100,000 up are for tuning, and lower ones for the score.
"""

import time

import numpy as np
import torch
from harness import header, machine, parser, row
from scipy.linalg import eigh, solve_discrete_lyapunov
from torch.nn.functional import avg_pool2d

import fluidmodel as fm

FPS, TRAINING_CLIPS, TEST_CLIPS = 5, 5, 30
PERIODS = {"short": (4, 5, 6.25), "long": (6.4, 8, 10)}
LIGHTS = {
    "as trained": lambda frames: frames,
    "half as bright": lambda frames: (frames * 0.5).round().byte(),
    "1.4 times as bright": lambda frames: (frames * 1.4).round().clamp(0, 255).byte(),
    "gamma 0.6": lambda frames: (255 * (frames / 255) ** 0.6).round().byte(),
}
WATER = {  # (left, top, width, height)
    "shore.mp4": (0, 155, 640, 150),
    "surf.mp4": (0, 130, 384, 212),
    "open_water.mp4": (0, 0, 256, 144),
    "swash.mp4": (256, 260, 1024, 280),
    "surf_webcam.mp4": (0, 122, 384, 100),
    "planview.mkv": (66, 45, 78, 106),
}


class Martin:
    """PCA + VAR(1) of each clip, and the nearest training clip by the Martin distance (Saisan et al. 2001)."""

    def __init__(self, order):
        self.order = order

    def system(self, clip):
        pixels = avg_pool2d(clip.float(), max(1, clip.shape[3] // 160)).flatten(1)
        pixels = pixels - pixels.mean(0)
        values, vectors = torch.linalg.eigh((pixels @ pixels.T).double())
        values, vectors = values[-self.order :].sqrt(), vectors[:, -self.order :]
        states, output = (vectors * values).numpy(), (pixels.T @ (vectors / values).float()).numpy()
        transition = np.linalg.lstsq(states[:-1], states[1:], rcond=None)[0].T
        transition /= max(1, np.abs(np.linalg.eigvals(transition)).max() / 0.99)
        return transition, output, solve_discrete_lyapunov(transition.T, np.eye(self.order))

    @staticmethod
    def distance(one, other):
        """−Σ log cos² of the angles between the two observability subspaces."""
        cross, left, right = (one[1].T @ other[1]).astype(float), one[0].T, other[0]
        for _ in range(10):  # sums the series by doubling
            cross, left, right = cross + left @ cross @ right, left @ left, right @ right
        cosines = eigh(cross @ np.linalg.solve(other[2], cross.T), one[2], eigvals_only=True)
        return -np.log(cosines.clip(1e-12, 1)).sum()

    def fit(self, clips, length):
        parts = [(label, part) for label, given in clips.items() for clip in given for part in clip.split(length)]
        self.known = [(label, self.system(part)) for label, part in parts]
        return self

    def predict(self, clip):
        system = self.system(clip)
        return min(self.known, key=lambda known: self.distance(system, known[1]))[0]


def filmed(sea, seconds, seed, width):
    period, direction = sea
    seed += 100 * round(4 * period) + 10_000 * (direction // 30)
    return fm.synthetic_sea(
        seconds, peak_period=period, direction=direction, width=width, fps=FPS, gray=True, seed=seed
    ).frames


def scored(recognizer, tests):
    """The share right, the mean probability of the likeliest label, how many are unknown, and ms a clip."""
    start = time.perf_counter()
    results = [(label, recognizer.predict(clip, FPS)) for label, clip in tests]
    took = 1000 * (time.perf_counter() - start) / len(tests)
    right = np.mean([result.label == label for label, result in results])
    sure = np.mean([max(result.probabilities.values()) for _, result in results])
    return f"{right:.1%}", f"{sure:.1%}", sum(result.label == "unknown" for _, result in results), f"{took:.0f}"


def built_in(name, width):
    seas = {f"{period} s, {direction}°": (period, direction) for period in PERIODS[name] for direction in (20, 50)}
    footage = {label: [filmed(sea, 60, seed, width) for seed in range(12)] for label, sea in seas.items()}
    training = {label: clips[:TRAINING_CLIPS] for label, clips in footage.items()}
    tests = [(label, filmed(sea, 10, 50 + seed, width)) for label, sea in seas.items() for seed in range(TEST_CLIPS)]
    header(f"periods {PERIODS[name]}, {width} px", "right", "mean probability", "unknown", "ms a clip")
    start = time.perf_counter()
    recognizer = fm.Recognizer().fit(training, FPS)
    took = time.perf_counter() - start
    for light, change in LIGHTS.items():
        row(f"10 s, {light}", *scored(recognizer, [(label, change(clip)) for label, clip in tests]))
    for seconds in (5, 3):
        row(f"{seconds} s", *scored(recognizer, [(label, clip[: seconds * FPS]) for label, clip in tests]))
    for size in (96, 2 * width):
        clips = [(label, filmed(sea, 10, 80 + seed, size)) for label, sea in seas.items() for seed in range(10)]
        row(f"10 s, {size} px", *scored(recognizer, clips))
    for count in (1, 3, 12):
        other = fm.Recognizer().fit({label: clips[:count] for label, clips in footage.items()}, FPS)
        row(f"10 s, trained on {count} min", *scored(other, tests))
    for order in (5, 10, 20):
        peer, start = Martin(order).fit(training, 10 * FPS), time.perf_counter()
        right = np.mean([peer.predict(clip) == label for label, clip in tests])
        row(
            f"Martin distance, {order} components",
            f"{right:.1%}",
            "",
            "",
            f"{1000 * (time.perf_counter() - start) / len(tests):.0f}",
        )
    held = recognizer.confusion
    print(f"\nfit took {took:.1f} s, and its own held-out score is {held.diag().sum() / held.sum():.1%}")


def real(data, fps, width, square):
    earlier, later = {}, {}
    for name, (left, top, across, down) in WATER.items():
        side = min(across, down)
        box = (left + (across - side) // 2, top + (down - side) // 2, side, side) if square else WATER[name]
        frames = fm.read_video(data / "water" / name, crop=box, width=width, fps=fps, gray=True).frames / 255
        earlier[name], later[name] = (half - half.mean(0) + 0.5 for half in frames.chunk(2))
    header(
        f"{'square crops' if square else 'crops'}, {width} px, {fps} fps",
        "later half",
        "novelty",
        "left out",
        "novelty",
    )
    everything = fm.Recognizer().fit(earlier, fps)
    for name, clip in later.items():
        without = fm.Recognizer().fit({other: half for other, half in earlier.items() if other != name}, fps)
        results = everything.predict(clip, fps), without.predict(clip, fps)
        row(name, *(cell for result in results for cell in (result.label, f"{result.novelty:.2f}")))


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--parts", nargs="+", default=[*PERIODS, "real"], choices=[*PERIODS, "real"])
    arguments.add_argument("--width", type=int, default=160)
    options = arguments.parse_args()
    print(machine())
    for part in options.parts:
        if part in PERIODS:
            built_in(part, options.width)
    if "real" in options.parts:
        for fps, width, square in ((5, 160, False), (10, 96, True)):
            real(options.data, fps, width, square)


if __name__ == "__main__":
    main()
