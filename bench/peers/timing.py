"""Times a step as bench/harness/timing.cpp does."""

import time
from statistics import median

from peers import Step


def seconds_for(step: Step, steps: int) -> float:
    start = time.perf_counter()
    for _ in range(steps):
        step()
    return time.perf_counter() - start


def sample(step: Step, seconds: float, least_samples: int) -> list[float]:
    """The seconds per step of each sample."""
    samples: list[float] = []
    steps = 1
    while seconds > 0 or len(samples) < least_samples:
        taken = seconds_for(step, steps)
        seconds -= taken
        if taken < 1e-3:
            steps *= 2
        else:
            samples.append(taken / steps)
    return samples


def microseconds(step: Step, seconds: float) -> float:
    """The median of a step, after warming up."""
    sample(step, seconds / 2, 2)
    return median(sample(step, seconds, 5)) * 1e6
