"""Operations on center lines: arrays (n, 4 or more) whose first columns are z, y, x and radius."""

import numpy as np

from ..core.cloud import YX_COLUMNS, ZYX_COLUMNS
from ..core.fibers import RADIUS_COLUMN

SAMPLE_STEP_PX = 4.0  # between center-line samples, in working pixels; empirical
MIN_PIECE_LENGTH_PX = 1  # shorter pieces of a clipped line are dropped


def compute_arc_lengths(line: np.ndarray) -> np.ndarray:
    """Return the cumulative in-plane length (n,) at each sample of `line`."""
    steps, arc_lengths = line[1:, YX_COLUMNS] - line[:-1, YX_COLUMNS], np.zeros(len(line))
    np.hypot(steps[:, 0], steps[:, 1]).cumsum(out=arc_lengths[1:])
    return arc_lengths


def compute_directions(line: np.ndarray) -> np.ndarray:
    """Return the in-plane step (n, 2) per sample of `line`, as `np.gradient` does with several times the overhead."""
    yx = line[:, YX_COLUMNS]
    return np.concatenate([yx[1:2] - yx[:1], (yx[2:] - yx[:-2]) / 2, yx[-1:] - yx[-2:-1]])


def resample_line(line: np.ndarray, step: float = SAMPLE_STEP_PX) -> np.ndarray:
    """Resample `line` at uniform in-plane intervals of about `step`."""
    arc_lengths = compute_arc_lengths(line)
    interval_count = max(round(float(arc_lengths[-1]) / step), 1)
    positions = np.arange(interval_count + 1) * (arc_lengths[-1] / interval_count)
    positions[-1] = arc_lengths[-1]
    return np.array([np.interp(positions, arc_lengths, column) for column in line.T]).T.copy()


def smooth_line(line: np.ndarray, sigma: float) -> np.ndarray:
    """Smooth `line` with a Gaussian of `sigma` samples, with twicing and odd padding to preserve bends and ends."""
    from scipy.ndimage import gaussian_filter1d  # lazy: editing imports this module at startup

    pad_count = int(3 * sigma) + 1
    padded_line = np.pad(line, ((pad_count, pad_count), (0, 0)), "reflect", reflect_type="odd")
    first_pass = gaussian_filter1d(padded_line, sigma, axis=0, truncate=3)
    return (2 * first_pass - gaussian_filter1d(first_pass, sigma, axis=0, truncate=3))[pad_count:-pad_count]


def compute_edge_positions(line: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Return the positions (2, n, 3) of both edges of `line`, whose in-plane `directions` (n, 2) are (y, x)."""
    lateral_offset = (
        directions[:, ::-1] * [1, -1] * (line[:, RADIUS_COLUMN] / np.hypot(*directions.T).clip(min=1e-9))[:, None]
    )
    return line[:, ZYX_COLUMNS] + np.array([1, -1])[:, None, None] * np.pad(lateral_offset, ((0, 0), (1, 0)))


def split_by_mask(line: np.ndarray, keep_mask: np.ndarray) -> list[np.ndarray]:
    """Return the runs of at least two consecutive samples of `line` that `keep_mask` selects."""
    padded_mask = np.concatenate([[False], keep_mask, [False]])
    bounds = np.flatnonzero(padded_mask[1:] != padded_mask[:-1]).reshape(-1, 2).tolist()
    return [line[start:stop] for start, stop in bounds if stop - start > 1]


def clip_line(line: np.ndarray, low: np.ndarray, high: np.ndarray) -> list[np.ndarray]:
    """Return the pieces of `line` inside the box from `low` to `high` (z, y, x), cut exactly at its faces."""
    clearance = np.minimum(line[:, ZYX_COLUMNS] - low, high - line[:, ZYX_COLUMNS]).min(axis=1)
    if (clearance >= 0).all():
        return [line]
    crossing_indices = np.flatnonzero((clearance[:-1] >= 0) != (clearance[1:] >= 0))
    fraction = (clearance[crossing_indices] / (clearance[crossing_indices] - clearance[crossing_indices + 1]))[:, None]
    extended_line = np.insert(
        line,
        crossing_indices + 1,
        line[crossing_indices] * (1 - fraction) + line[crossing_indices + 1] * fraction,
        axis=0,
    )
    pieces = split_by_mask(extended_line, np.insert(clearance >= 0, crossing_indices + 1, True))
    return [
        resample_line(piece, float(compute_arc_lengths(line)[-1]) / (len(line) - 1))
        for piece in pieces
        if compute_arc_lengths(piece)[-1] > MIN_PIECE_LENGTH_PX
    ]


def interpolate_gap(
    start: np.ndarray,
    start_direction: np.ndarray,
    end: np.ndarray,
    end_direction: np.ndarray,
    step: float = SAMPLE_STEP_PX,
) -> np.ndarray:
    """Return the samples strictly between `start` and `end` on a cubic Hermite curve with unit directions (y, x)."""
    gap_length = np.hypot(*(end - start)[YX_COLUMNS])
    t = np.linspace(0, 1, max(round(gap_length / step), 1) + 1)[1:-1, None]
    samples = start * (1 - t) + end * t
    chord = (end - start)[YX_COLUMNS]
    samples[:, YX_COLUMNS] += (
        t * (1 - t) * ((1 - t) * (gap_length * start_direction - chord) - t * (gap_length * end_direction - chord))
    )
    return samples
