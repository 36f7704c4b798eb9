"""The rule that decides whether flicker or motion is corrected: the fit must improve data that it did not see."""

import numpy as np

# A standard normal exceeds this once in 30,000 draws, and a stack has three rates to test. benchmarks/accuracy.py
# counts the false corrections.
MIN_SCORE = 4.0


def is_supported(held_out_gains: np.ndarray, dependent_axes: tuple[int, ...] = ()) -> bool:
    """Return whether the error reductions `held_out_gains` are consistently positive.

    The entries along `dependent_axes` form one sample; all others are independent samples. The score is a
    self-normalized sum, which is about standard normal without an effect. It cannot exceed the square root of the
    number of samples that gain, so a few structures are never evidence, however well they fit.
    """
    votes = np.cbrt(held_out_gains).sum(axis=dependent_axes)  # the root limits the weight of outliers
    return bool(votes.sum() > MIN_SCORE * np.linalg.norm(votes))
