"""Detection of images that show different fields of view, instead of one field at different depths."""

import math

import numpy as np

MICROGRAPH_ROW_FRACTION = 0.75  # the rows below may be a data bar, which unrelated images share
# Empirical values.
MIN_HALVES_CORRELATION = 0.5  # between an image's even and odd rows; below it, the image is mostly noise
MIN_RELATED_CORRELATION = 0.15  # of adjacent images; unrelated ones give under 0.05, and usable stacks over 0.4
MIN_SEQUENCE_Z_SCORE = 4.0  # of the correlation of adjacent images over that of distant ones


def _extract_details(thumbnails: np.ndarray) -> np.ndarray:
    """Return the gradients (..., n) of `thumbnails` (..., y, x), centered against shading and normalized."""
    gradients = [np.diff(thumbnails, axis=axis) for axis in (-2, -1)]
    details = np.concatenate(
        [(values - values.mean((-2, -1), keepdims=True)).reshape(*thumbnails.shape[:-2], -1) for values in gradients],
        -1,
    )
    return details / np.linalg.norm(details, axis=-1, keepdims=True).clip(min=1e-20)


def detect_unrelated_fields(thumbnails: np.ndarray) -> bool:
    """Return whether `thumbnails` (z, 2, y, x) show structure, but adjacent ones are no more alike than distant ones.

    Even at a coarse z step, some fibers continue from one slice into the next.
    """
    thumbnails = thumbnails[:, :, : math.ceil(MICROGRAPH_ROW_FRACTION * thumbnails.shape[2])]
    halves = _extract_details(thumbnails)
    if np.median(np.vecdot(halves[:, 0], halves[:, 1])) < MIN_HALVES_CORRELATION:
        return False
    images = thumbnails.mean(axis=1)
    details, distant_lag = _extract_details(images), max(len(images) // 2, 2)
    adjacent = np.vecdot(details[1:], details[:-1])
    distant = np.vecdot(details[distant_lag:], details[:-distant_lag]).mean() if len(images) > distant_lag else 0
    mirrored_images = np.stack([np.flip(images[1:], axes) for axes in (1, 2, (1, 2))])
    null_variance = np.square(np.vecdot(_extract_details(mirrored_images), details[:-1])).mean()
    standard_error = math.sqrt(null_variance * (1 / len(adjacent) + 1 / max(len(images) - distant_lag, 1)))
    return bool(
        np.median(adjacent) < MIN_RELATED_CORRELATION
        and adjacent.mean() - max(distant, 0) < MIN_SEQUENCE_Z_SCORE * standard_error
    )
