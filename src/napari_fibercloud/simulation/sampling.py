"""Scalar random variables."""

import math

import numpy as np


class Sampler:
    """Draws Python scalars from `rng`."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng

    def uniform(self, low: float, high: float) -> float:
        """Draw from the uniform distribution on `low` to `high`."""
        return float(self.rng.uniform(low, high))

    def log_uniform(self, low: float, high: float) -> float:
        """Draw from the log-uniform distribution on `low` to `high`."""
        return low * math.pow(high / low, self.rng.random())

    def bernoulli(self, probability: float) -> bool:
        """Return true with `probability`."""
        return bool(self.rng.random() < probability)

    def zero_inflated(self, probability: float, low: float, high: float) -> float:
        """Draw from the log-uniform distribution on `low` to `high` with `probability`; return 0 otherwise."""
        return self.log_uniform(low, high) if self.bernoulli(probability) else 0.0

    def choose(self, *options: str) -> str:
        """Return one of `options`, each with equal probability."""
        return options[self.rng.integers(len(options))]
