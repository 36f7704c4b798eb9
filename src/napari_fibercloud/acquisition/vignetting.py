"""Detection of vignetting on an unevenly bright sample, such as fluorescent or reflecting fibers on a dark field.

Such a sample has dark gaps of its own, so a dark area proves nothing. Vignetting is recognized by its shape: the image
fades out at the same distance from the center toward all four corners.
"""

import numpy as np

RING_COUNT = 48  # from the center to a corner
# Empirical values. benchmarks/acquisition.py measures their effect. Radii are fractions of half the diagonal.
MIN_RADIUS, MAX_RADIUS_SPREAD = 0.5, 0.1  # of the radii at which the quadrants fade to `DARK_FRACTION`
VALID_FRACTION, DARK_FRACTION = 0.5, 0.15  # of the level within `MIN_RADIUS`
MAX_FADE_WIDTH = 0.12  # between those two fractions; the haze around a centered sample fades more slowly
MIN_DARK_RING_COUNT = 2
BACKGROUND_QUANTILE = 0.05  # within `MIN_RADIUS`; if the background is dark too, the corners may just be empty


def find_vignette_radius(brightness: np.ndarray) -> float | None:
    """Return the radius in pixels of the valid area, or None without vignetting. `brightness` (y, x) is 0 if dark."""
    rows, columns = (np.arange(side) - (side - 1) / 2 for side in brightness.shape)
    ring_width = np.hypot(*brightness.shape) / 2 / RING_COUNT
    rings = (np.hypot(rows[:, None], columns) / ring_width).astype(int)
    bins = (rings + RING_COUNT * (2 * (rows[:, None] > 0) + (columns > 0))).ravel()
    sums, counts = (np.bincount(bins, weights, 4 * RING_COUNT).reshape(4, -1) for weights in (brightness.ravel(), None))
    levels, inner_values = sums / counts.clip(min=1), brightness[rings < MIN_RADIUS * RING_COUNT]
    inner_level = inner_values.mean()

    def count_lit_rings(profiles: np.ndarray, fraction: float) -> np.ndarray:
        return RING_COUNT - (profiles > fraction * inner_level)[..., ::-1].argmax(axis=-1)

    lit_counts = count_lit_rings(levels, DARK_FRACTION)
    valid_count = count_lit_rings(levels.mean(axis=0), VALID_FRACTION)
    is_vignetted = (
        np.quantile(inner_values, BACKGROUND_QUANTILE) > DARK_FRACTION * inner_level
        and lit_counts.max() <= RING_COUNT - MIN_DARK_RING_COUNT
        and np.ptp(lit_counts) <= MAX_RADIUS_SPREAD * RING_COUNT
        and lit_counts.mean() - valid_count <= MAX_FADE_WIDTH * RING_COUNT
        and valid_count > MIN_RADIUS * RING_COUNT
    )
    return float(valid_count * ring_width) if is_vignetted else None
