"""From a run of windows to alarms that are raised and cleared with hysteresis (docs/monitor.md)."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import fmean, median
from typing import Any, NamedTuple

import numpy as np

from fluidmodel.seastate.faults import FAULTS
from fluidmodel.seastate.recognizer import UNKNOWN
from fluidmodel.seastate.result import NINETY, SeaState

Window = Mapping[str, Any]  # a row of the log, and the values of `watched_period`
Limits = Mapping[tuple[str, str], float]  # by "above" or "below", and the value's name

NO_FILES, _UNREADABLE, _SKIPS = "no_new_files", "unreadable", 3
_IN_A_ROW = 2  # windows, to raise an alarm or to clear it
_BAND = 0.05  # of a limit: how far back a value must come
_SURE = 0.8  # the probability of a label that counts as a change
_BASELINE, _ERRORS = 20, {2: 4.4, 3: 2.8}  # windows; and the standard errors that make a step of so many windows
_RANDOM = 0.6  # of a stated uncertainty. The rest is the same in each window.
_LEAST_SHIFTS = {"period": 0.11, "direction": 20.0, "surprise": 0.5}  # of the log; degrees; nats a value


class Signal(NamedTuple):
    kind: str  # camera, threshold, change or unfamiliar
    name: str
    on: bool | None  # None: neither on nor clearly off
    message: str
    at_once: bool = False


class Alarm(NamedTuple):
    kind: str
    name: str
    event: str  # raised or cleared
    message: str


def watched_period(state: SeaState) -> dict[str, float | None]:
    """In a short window, the spectrum's steep low edge scatters a third less than its peak. Foam may hide it."""
    if state.apparent_period is None or state.brightness is None:
        return {"period": None}
    frequencies, power = (part.cpu().numpy() for part in state.brightness)
    kept = (frequencies > 0.03) & (frequencies < 5 / state.apparent_period)
    shares = power[kept].cumsum() / power[kept].sum()
    edge = math.exp(-np.interp([0.02, 0.05, 0.1], shares, np.log(frequencies[kept] + frequencies[0] / 2)).mean())
    period = edge / 1.1 if 0.8 < edge / state.apparent_period < 1.8 else state.apparent_period
    return {"period": period, "period_uncertainty": state.uncertainty["apparent_period"]}


def _offsets(name: str, values: list[float]) -> list[float]:
    """From the first, on a scale where equal shifts count alike."""
    if name == "direction":
        return [(value - values[0] + 180) % 360 - 180 for value in values]
    return [math.log(value / values[0]) if name == "period" else value - values[0] for value in values]


def _shifted(name: str, values: list[float], doubts: list[float], count: int) -> bool:
    """Whether the last `count` values all stand to one side of those before, by more than their scatter allows."""
    offsets = _offsets(name, values)
    before, recent = offsets[:-count], offsets[-count:]
    middle, size = median(before), len(before)
    # Until there are windows enough to show their scatter, the stated uncertainties stand in for it.
    stated = _RANDOM * fmean(doubts[:size]) / NINETY / (median(values[:size]) if name == "period" else 1)
    seen = 1.25 * fmean(abs(value - middle) for value in before)
    scatter = math.sqrt((5 * stated**2 + size * seen**2) / (size + 4))
    shift = fmean(sorted((value - middle for value in recent), key=abs)[:-1])  # the farthest may be a wild one
    needed = max(_LEAST_SHIFTS[name], _ERRORS[count] * scatter * math.sqrt(1 / count + 1 / size))
    return abs(shift) > needed and all((value - middle) / shift > 0.3 for value in recent)


@dataclass
class Alarms:
    """All that must be kept from one window to the next, as builtins."""

    active: dict[str, str] = field(default_factory=dict)  # each one's kind
    streaks: dict[str, int] = field(default_factory=dict)  # windows in a row that speak for the other state
    recent: dict[str, list[list[float]]] = field(default_factory=dict)  # values and uncertainties since the last shift
    label: str | None = None  # the settled one
    rival: str | None = None
    skips: int = 0  # in a row

    def after(self, window: Window, limits: Limits) -> list[Alarm]:
        """Take in the next window. One with a camera fault says nothing of the sea, and a stub nothing of either."""
        signals = [Signal("camera", name, window["fault"] == name, text, True) for name, text in FAULTS.items()]
        if window["fault"] is None:
            signals += [*self._thresholds(window, limits), *self._changes(window)]
        if window["label"] is not None:
            signals.append(Signal("unfamiliar", "unknown", window["label"] == UNKNOWN, "No known condition fits."))
        self.skips, signals = 0, [] if window.get("stub") else signals
        mended = [
            self._switch(Signal("camera", name, False, "")) for name in (NO_FILES, _UNREADABLE) if name in self.active
        ]
        return mended + [alarm for signal in signals if (alarm := self._follow(signal))]

    def silence(self, seconds: float) -> list[Alarm]:
        return self._raised(NO_FILES, f"No new file came for {seconds:.0f} s.")

    def after_skip(self) -> list[Alarm]:
        self.skips += 1
        return self._raised(_UNREADABLE, f"{self.skips} files in a row cannot be read.") if self.skips >= _SKIPS else []

    def _raised(self, name: str, message: str) -> list[Alarm]:
        return [] if name in self.active else [self._switch(Signal("camera", name, True, message))]

    def _follow(self, signal: Signal) -> Alarm | None:
        streak = self.streaks.pop(signal.name, 0) + 1
        if signal.on is None or signal.on == (signal.name in self.active):
            return None
        if streak >= _IN_A_ROW or (signal.on and signal.at_once):
            return self._switch(signal)
        self.streaks[signal.name] = streak
        return None

    def _switch(self, signal: Signal) -> Alarm:
        if signal.on:
            self.active[signal.name] = signal.kind
            return Alarm(signal.kind, signal.name, "raised", signal.message)
        del self.active[signal.name]
        return Alarm(signal.kind, signal.name, "cleared", signal.message if signal.kind == "threshold" else "")

    def _thresholds(self, window: Window, limits: Limits) -> list[Signal]:
        signals = {
            name: Signal(kind, name, False, "It has no limit now.")
            for name, kind in self.active.items()
            if kind == "threshold"
        }
        for (side, name), limit in limits.items():
            signals.pop(key := f"{name}_{side}", None)
            if (value := window[name]) is not None:
                excess = value - limit if side == "above" else limit - value
                on = True if excess > 0 else False if excess <= -_BAND * abs(limit) else None
                signals[key] = Signal("threshold", key, on, f"{name} is {value:.3g}, and its limit {limit:g}.")
        return list(signals.values())

    def _changes(self, window: Window) -> list[Signal]:
        shifts = {name: self._shift(name, window) for name in _LEAST_SHIFTS if window[name] is not None}
        signals = []
        if "surprise" in shifts:
            surprise = shifts.pop("surprise")
            signals.append(Signal("unfamiliar", "surprise", surprise is not None, surprise or "", True))
        # One change of the sea may show in its label, period and direction, a window or two apart. It is one alarm.
        news = [text for text in (self._new_label(window), *shifts.values()) if text]
        return [*signals, Signal("change", "condition", bool(news), " ".join(news), True)]

    def _shift(self, name: str, window: Window) -> str | None:
        pair = [window[name], window.get(f"{name}_uncertainty") or 0.0]
        kept = self.recent[name] = [*self.recent.get(name, []), pair][-_BASELINE - max(_ERRORS) :]
        values, doubts = map(list, zip(*kept, strict=True))
        for count in _ERRORS:
            if len(kept) >= count + 2 and _shifted(name, values, doubts, count):
                self.recent[name] = []  # these stand out, perhaps by chance, so they are no measure of the new level
                before, now = values[-count - 1], values[-1]
                if name == "period":  # the watched period is not the logged one, so only its change is told
                    return f"The period changed by about {now / before - 1:+.0%}."
                if name != "surprise" or now > before:
                    return f"The {name} went from about {before:.3g} to {now:.3g}."
                break
        return None

    def _new_label(self, window: Window) -> str | None:
        label, before = window["label"], self.label
        sure = label not in (None, UNKNOWN, before) and window["probability"] >= _SURE
        if sure and (before is None or label == self.rival):
            self.label, self.rival = label, None
            return before and f"The label went from {before!r} to {label!r}."
        self.rival = label if sure else None
        return None
