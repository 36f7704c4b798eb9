"""Detection of the area that shows the sample in no slice: field stops, vignetted corners and painted masks.

Unlike an opaque or a dark part of the sample, such an area has a boundary that does not change with focus.
"""

from typing import Literal, NamedTuple

import numpy as np

from ..numerics.filters import apply_box_blur, bin_pixels, compute_median, estimate_noise_sigma
from .masks import dilate_mask, open_mask
from .vignetting import find_vignette_radius

CORNER_INDICES = ([0, 0, -1, -1], [0, -1, 0, -1])
CIRCLE_EDGE_COUNT = 64
MAX_ANALYSIS_SIDE_PX = 400  # larger slices are binned
# Empirical values, in pixels of the binned slices. benchmarks/acquisition.py measures their effect.
LIT_QUANTILE = 0.8  # the level of the illuminated area, which covers at least the remaining fraction
THRESHOLD_FRACTIONS = (0.5, 0.2, 0.08, 0.03)  # of that level; a fluorescent sample's background is far below it
MIN_THRESHOLD_SIGMAS = 3
TEXT_RADIUS_PX = 3  # thinner bright marks on the dark area are ignored
MIN_LIT_FRACTION = 0.85  # of the convex hull of the illuminated pixels
MIN_EXCLUDED_FRACTION = 0.002
BAND_WIDTH_PX = 3  # of the bands along the boundary that are compared
MAX_MARGIN_PX, MAX_RISE_PER_BAND = 15, 1.08  # the valid area starts where the level has stopped rising
MAX_SHARP_MARGIN_PX = 4
MIN_STEP_RATIO = 10  # the lowest level over z inside a sharp boundary, over the highest outside
MIN_BLOCK_STEP_RATIO = 3  # the same for thumbnails
MIN_STEP_BLOCK_COUNT = 8
MAX_VIGNETTE_TRANSMISSION = 0.3  # in the darkest corner
# The lower over the upper quartile of the illuminated area's highest level: with four dark corners, and with fewer.
MIN_CENTERED_EVENNESS, MIN_EVENNESS = 0.65, 0.85
MIN_VIGNETTE_CONSTANCY = 0.5
MIN_RELATIVE_CONSTANCY = 0.8  # of a soft boundary's penumbra
PENUMBRA_FRACTIONS = (0.05, 0.45)  # of the level inside the boundary
MAX_OUTER_FRACTION = 0.2  # of that level
NOISE_RANGE_SIGMAS = 3  # the expected range of nine samples
PAINTED_RADIUS_PX = 4
MIN_PAINTED_STEP_FRACTION = 0.5  # of the image's distance from the painted value
MIN_PAINTED_RANGE_FRACTION = 0.04  # of the intensity range; smaller steps are rounding or compression


class _Projections(NamedTuple):
    """The projections (y, x) of slices along z, less the level of the darkest corner."""

    low: np.ndarray
    median: np.ndarray
    high: np.ndarray
    dark_level: float

    @classmethod
    def from_images(cls, images: np.ndarray) -> "_Projections":
        low, median, high = np.sort(images, axis=0)[[0, len(images) // 2, -1]]
        dark_level = float(median[CORNER_INDICES].min())
        return cls(low - dark_level, median - dark_level, high - dark_level, dark_level)

    @property
    def has_dark_corner(self) -> bool:
        lit_level = self.dark_level + np.quantile(self.low, LIT_QUANTILE)
        return bool(0 <= self.dark_level < MAX_VIGNETTE_TRANSMISSION * lit_level)


def detect_static_area_candidate(thumbnails: np.ndarray) -> bool:
    """Screen a few `thumbnails` (z, 2, y, x), so that most stacks need no `find_static_area`."""
    images = thumbnails.mean(axis=1)
    projections = _Projections.from_images(images)
    noise_sigma = estimate_noise_sigma(thumbnails[:, 0] - thumbnails[:, 1]) / 2
    min_level = MIN_BLOCK_STEP_RATIO * (np.abs(projections.high) + noise_sigma)
    step_count = sum(
        int((low[2:] > level[:-2]).sum() + (low[:-2] > level[2:]).sum())
        for low, level in ((projections.low, min_level), (projections.low.T, min_level.T))
    )
    is_dark = projections.high < THRESHOLD_FRACTIONS[0] * np.quantile(projections.low, LIT_QUANTILE)
    return (
        projections.has_dark_corner
        or (step_count >= MIN_STEP_BLOCK_COUNT and bool(is_dark[CORNER_INDICES].any()))
        or _find_painted_area(images, 0) is not None
    )


def choose_analysis_binning(shape: tuple[int, int]) -> int:
    """Return the binning at which slices of `shape` (y, x) are passed to `find_static_area`."""
    return -(-min(shape) // MAX_ANALYSIS_SIDE_PX)


def find_static_area(images: np.ndarray, shape: tuple[int, int]) -> np.ndarray | None:
    """Mask the pixels of slices of `shape` that are dark or painted over, from finite binned `images` (z, y, x)."""
    binning, excluded_mask = choose_analysis_binning(shape), _find_painted_area(images, PAINTED_RADIUS_PX)
    if excluded_mask is not None:
        excluded_mask = dilate_mask(excluded_mask, 1).repeat(binning, 0).repeat(binning, 1)
        excluded_mask = np.pad(excluded_mask, [(0, side % binning) for side in shape], "edge")
    if (edges := _find_field_edges(images)) is not None:
        rows, columns = ((np.arange(side, dtype=np.float32) + 0.5) / binning - 0.5 for side in shape)
        is_outside = _compute_inward_distance(edges, rows, columns) < 0
        excluded_mask = is_outside if excluded_mask is None else excluded_mask | is_outside
    return excluded_mask


def bin_for_analysis(image: np.ndarray) -> np.ndarray:
    """Return `image` (y, x) as `find_static_area` takes it."""
    return bin_pixels(image, choose_analysis_binning((image.shape[0], image.shape[1])))


def _find_painted_area(images: np.ndarray, radius: int) -> np.ndarray | None:
    """Mask an area of any shape that has one exact value in all `images`, and ends in a step in each of them.

    A clipped background fails the second condition: the pixels around it are clipped too in some slice.
    """
    low, high = images.min(axis=0), images.max(axis=0)
    if not (is_constant := low == high).any():
        return None
    values, counts = np.unique(low[is_constant], return_counts=True)
    value = values[counts.argmax()]
    mask = open_mask(is_constant & (low == value), max(radius, 1))
    rim = dilate_mask(mask, 2) & ~dilate_mask(mask, 1)
    if not rim.any() or mask.mean() > LIT_QUANTILE:
        return None
    distances = np.abs(images - value).min(axis=0)
    step, image_distance = np.quantile(distances[rim], 0.25), np.quantile(distances[~mask], 0.25)
    min_step = MIN_PAINTED_RANGE_FRACTION * (np.quantile(high, 0.99) - np.quantile(low, 0.01))
    return mask if step > max(MIN_PAINTED_STEP_FRACTION * image_distance, min_step) else None


def _find_field_edges(images: np.ndarray) -> np.ndarray | None:
    """Return the edges of the convex illuminated field, as in `_find_hull_edges`, or None if it fills the slices."""
    smoothed = apply_box_blur(images, 1)
    projections = _Projections.from_images(smoothed)
    noise_sigma = estimate_noise_sigma((images - smoothed)[:, projections.median <= 0]) / 3
    lit_level, (height, width) = np.quantile(projections.median, LIT_QUANTILE), images.shape[1:]
    for fraction in THRESHOLD_FRACTIONS:
        if fraction * lit_level <= MIN_THRESHOLD_SIGMAS * noise_sigma:
            break
        is_lit = projections.median > fraction * lit_level
        edges = _find_hull_edges(open_mask(is_lit, TEXT_RADIUS_PX))
        if not len(edges):
            break
        distances = _compute_inward_distance(edges, *(np.arange(side, dtype=np.float32) for side in (height, width)))
        if (distances < -BAND_WIDTH_PX).mean() < MIN_EXCLUDED_FRACTION:
            break
        if is_lit[distances >= 0].mean() < MIN_LIT_FRACTION:
            continue
        margin = _find_margin(projections.median, distances)
        kind = _classify_boundary(projections, distances, margin, noise_sigma)
        if kind == "sharp" or (kind == "soft" and fraction == THRESHOLD_FRACTIONS[0]):
            return edges - [0, 0, margin]
    if not projections.has_dark_corner or (radius := find_vignette_radius(projections.median)) is None:
        return None
    angles = np.linspace(0, 2 * np.pi, CIRCLE_EDGE_COUNT, endpoint=False)
    normals = np.column_stack([np.sin(angles), np.cos(angles)])
    return np.column_stack([normals, radius - normals @ [(height - 1) / 2, (width - 1) / 2]])


def _select_band(distances: np.ndarray, start: int, width: int = BAND_WIDTH_PX) -> np.ndarray:
    return (distances >= start) & (distances < start + width)


def _find_margin(image: np.ndarray, distances: np.ndarray) -> int:
    """Return the inward distance at which the level of `image` (y, x) has stopped rising."""
    bands = (image[_select_band(distances, start, 1)] for start in range(MAX_MARGIN_PX + BAND_WIDTH_PX))
    levels = np.array([compute_median(values) if len(values) else np.nan for values in bands])
    return int((levels[BAND_WIDTH_PX:] < MAX_RISE_PER_BAND * levels[:-BAND_WIDTH_PX]).argmax())


def _classify_boundary(
    projections: _Projections, distances: np.ndarray, margin: int, noise_sigma: float
) -> Literal["sharp", "soft"] | None:
    """Return whether a boundary is a step in every slice, or fades out alike in every slice; None if neither.

    The constancy of an area is its lowest over its highest level along z. A stop only scales the image, so its
    penumbra is as constant as the field inside. An object's outline blurs, so its penumbra is less constant.
    """
    low, median, high, _ = projections
    is_inner, is_outer = _select_band(distances, margin), distances < -margin - BAND_WIDTH_PX
    if not (is_inner.any() and is_outer.any()):
        return None
    inner_level, (min_fraction, max_fraction) = compute_median(median[is_inner]), PENUMBRA_FRACTIONS
    is_penumbra = _select_band(distances, -MAX_MARGIN_PX, MAX_MARGIN_PX + margin + 1)
    is_penumbra &= (median > min_fraction * inner_level) & (median < max_fraction * inner_level)
    if not is_penumbra.any() or np.quantile(np.abs(median[is_outer]), LIT_QUANTILE) > MAX_OUTER_FRACTION * inner_level:
        return None
    outer_level = np.quantile(np.abs(high[is_outer & (distances >= -margin - 2 * BAND_WIDTH_PX)]), LIT_QUANTILE)
    if margin <= MAX_SHARP_MARGIN_PX and compute_median(low[is_inner]) > MIN_STEP_RATIO * outer_level:
        return "sharp"
    noise_range = NOISE_RANGE_SIGMAS * noise_sigma
    inner_constancy, penumbra_constancy = (
        (low[mask].mean() + noise_range) / high[mask].mean() for mask in (is_inner, is_penumbra)
    )
    if penumbra_constancy < MIN_RELATIVE_CONSTANCY * min(inner_constancy, 1):
        return None
    # A fluorescent sample fades softly into its haze too, but only transmitted light is even across the field.
    lower_quartile, upper_quartile = np.quantile(high[distances >= margin], [0.25, 0.75])
    min_evenness = MIN_CENTERED_EVENNESS if is_outer[CORNER_INDICES].all() else MIN_EVENNESS
    is_even = lower_quartile > min_evenness * upper_quartile and inner_constancy > MIN_VIGNETTE_CONSTANCY
    return "soft" if is_even and projections.has_dark_corner else None


def _find_hull_edges(mask: np.ndarray) -> np.ndarray:
    """Return the edges (k, 3) of the convex hull of `mask` (y, x) that do not lie on the image border.

    An edge (a, b, c) is at the inward distance a * row + b * column + c.
    """
    (height, width), rows = mask.shape, np.flatnonzero(mask.any(axis=1))
    left = zip(rows.tolist(), mask[rows].argmax(axis=1).tolist(), strict=True)
    right = zip(rows[::-1].tolist(), (width - 1 - mask[rows[::-1], ::-1].argmax(axis=1)).tolist(), strict=True)
    vertices: list[tuple[int, int]] = []
    for side in (left, right):  # Andrew's monotone chain
        chain: list[tuple[int, int]] = []
        for y, x in side:
            while len(chain) > 1 and (
                (chain[-1][0] - chain[-2][0]) * (x - chain[-2][1]) <= (chain[-1][1] - chain[-2][1]) * (y - chain[-2][0])
            ):
                chain.pop()
            chain.append((y, x))
        vertices += chain
    starts = np.reshape(vertices, (-1, 2))
    vectors = np.roll(starts, -1, axis=0) - starts
    is_on_border = ((vectors == 0) & ((starts == 0) | (starts == (height - 1, width - 1)))).any(axis=1)
    is_kept = vectors.any(axis=1) & ~is_on_border
    normals = vectors[is_kept, ::-1] * [-1, 1] / np.hypot(*vectors[is_kept].T)[:, None]
    return np.column_stack([normals, -(normals * starts[is_kept]).sum(axis=1)])


def _compute_inward_distance(edges: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return the distance (rows, columns) to the nearest of `edges`, negative outside."""
    distances = np.full((len(rows), len(columns)), np.inf, np.float32)
    for row_factor, column_factor, offset in edges.tolist():
        np.minimum(distances, (row_factor * rows + offset)[:, None] + column_factor * columns, out=distances)
    return distances
