"""The plots of a measured web and of a lot comparison."""

from collections.abc import Mapping, Sequence
from functools import partial

import matplotlib
import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure, FigureBase

from ..core.cloud import Z_COLUMN
from ..core.fibers import RADIUS_COLUMN, SUPPORT_COLUMN
from ..core.geometry import UNIT_LABELS
from ..core.measurement import Measurement
from ..core.quantities import CURVE_TITLES
from .contact_sheet import shorten_name
from .document import PLOT_SIZE_INCHES, Plot
from .overlay import compute_display_box
from .plots import render_png

HIGHLIGHT_COLOR = "tab:red"
PLOT_DPI = 110
POINTS_PER_INCH = 72
# The top view subsamples the center lines toward this many segments, which bounds the drawing time.
TARGET_SEGMENT_COUNT, MAX_SAMPLE_STRIDE = 3000, 16
MAX_TOP_VIEW_WIDTH_INCHES, MAX_TOP_VIEW_HEIGHT_INCHES, MAX_PLOT_HEIGHT_INCHES = 5.2, 4, 8
MAX_LOT_LABEL_LENGTH = 40  # characters
WEB_CAPTION = (
    "The fibers from above, colored by depth, and from the side. Gray is bridged, and hatched is a bond patch."
)


def plot_curve(measurement: Measurement, curve_name: str, fiber_id: int | None = None) -> bytes:
    """Return the result of `draw_curve` as PNG bytes, for a dock."""
    figure = Figure((3.8, 2.9))
    draw_curve(measurement, curve_name, figure, fiber_id)
    return render_png(figure, PLOT_DPI)


def draw_curve(measurement: Measurement, curve_name: str, figure: FigureBase, fiber_id: int | None = None) -> None:
    """Plot the curve `curve_name`, a key of `CURVE_TITLES`, and highlight the value of the fiber `fiber_id`."""
    (edges, values), unit = measurement.curves[curve_name], UNIT_LABELS[measurement.unit]
    columns_by_curve = {"diameter": f"diameter_{measurement.unit}", "rose": "in_plane_deg", "solidity": "depth_um"}
    column = columns_by_curve.get(curve_name)
    highlighted_values = measurement.table[column][measurement.table["fiber"] == fiber_id] if column else []
    if curve_name == "rose":
        rose = figure.add_axes((0.1, 0.1, 0.8, 0.8), polar=True, theta_direction=-1)
        rose.set_yticks([])
        rose.fill(np.radians(np.repeat(np.append(edges[:-1], edges + 180), 2)[1:-1]), np.repeat(np.tile(values, 2), 2))
        for angle in highlighted_values:
            rose.plot(np.radians([angle, 0, angle + 180]), np.array([1, 0, 1]) * values.max(), color=HIGHLIGHT_COLOR)
        return
    axes = figure.add_axes((0.17, 0.17, 0.79, 0.79))
    axes.locator_params(nbins=5)
    axes.stairs(values * (1 if curve_name == "solidity" else 100), edges, fill=True)
    for highlighted_value in highlighted_values:
        axes.axvline(highlighted_value, color=HIGHLIGHT_COLOR)
    if curve_name == "solidity":
        for span in zip(
            (edges[0], measurement.values["slab"][1]), (measurement.values["slab"][0], edges[-1]), strict=True
        ):
            if span[1] - span[0] > 1e-3 * np.ptp(edges):
                axes.axvspan(*span, color="gray", alpha=0.5, label="not reliably seen")
                axes.legend()
        axes.set(xlabel=f"Depth ({unit})", ylabel="Solidity (1 - porosity)")
    else:
        axes.set(
            xlabel=f"{CURVE_TITLES[curve_name]} ({unit})",
            ylabel="% of length" if curve_name == "diameter" else "% of void",
        )


def create_measurement_plots(measurement: Measurement) -> list[Plot]:
    """Return the plot of each curve and, if the fibers have depths, their top and side views."""
    plots = [
        Plot(name, title, partial(draw_curve, measurement, name))
        for name, title in CURVE_TITLES.items()
        if name in measurement.curves
    ]
    if measurement.fibers and not measurement.fibers.is_single_image:
        _, y_span, x_span = np.ptp(compute_display_box(measurement.traced), axis=0) * measurement.fibers.geometry.scale
        inches_per_unit = min(MAX_TOP_VIEW_WIDTH_INCHES / x_span, MAX_TOP_VIEW_HEIGHT_INCHES / y_span)
        size_inches = MAX_TOP_VIEW_WIDTH_INCHES + 1.6, y_span * inches_per_unit + 1.9
        plots.append(
            Plot("web", WEB_CAPTION, partial(_draw_web, measurement, inches_per_unit, size_inches), size_inches)
        )
    return plots


def _draw_web(
    measurement: Measurement, inches_per_unit: float, size_inches: tuple[float, float], figure: FigureBase
) -> None:
    """Plot the whole field, in a top view from the objective with the fibers at their widths, and in a side view."""
    fibers, scale = measurement.fibers, measurement.fibers.geometry.scale
    samples, (unit, _, z_unit) = fibers.samples * [*scale, scale[2], 1], fibers.geometry.units
    stride = int(np.clip(len(samples) // TARGET_SEGMENT_COUNT, 1, MAX_SAMPLE_STRIDE))
    last_indices = np.flatnonzero(np.diff(fibers.sample_fiber_ids, append=-1))
    starts = np.arange(0, len(samples), stride)
    ends = np.minimum(starts + stride, last_indices[np.searchsorted(last_indices, starts)])
    segments = np.stack([samples[starts], samples[ends]], axis=1)
    segments = segments[np.argsort(segments[:, 0, Z_COLUMN] * (1 if measurement.objective == "last" else -1))]
    z_range, y_range, x_range = (compute_display_box(measurement.traced) * scale).T
    width, height = np.ptp([x_range, y_range], axis=1) * inches_per_unit
    boxes_inches = (0.65, 1.8, width, height), (0.65, 0.45, width, 1.2), (width + 0.8, 1.8, 0.15, height)
    top_axes, side_axes, colorbar_axes = (figure.add_axes(tuple(box / np.tile(size_inches, 2))) for box in boxes_inches)
    lines = LineCollection(
        segments[..., 2:0:-1].tolist(),
        array=np.ma.masked_where(segments[:, 0, SUPPORT_COLUMN] == 0, segments[:, 0, Z_COLUMN]),
        linewidths=segments[:, 0, RADIUS_COLUMN] * 2 * inches_per_unit * POINTS_PER_INCH,
        capstyle="round",
        rasterized=True,
    )
    lines.set(cmap=matplotlib.colormaps["viridis"].with_extremes(bad="0.7"), clim=tuple(z_range))
    top_axes.add_collection(lines, autolim=False)
    for bond in fibers.bonds:
        top_axes.fill(*(bond.outline * scale[1:])[:, ::-1].T, facecolor="0.85", edgecolor="black", hatch="//", zorder=0)
    side_axes.plot(*np.insert(samples[:, 2::-2], last_indices + 1, np.nan, axis=0).T, linewidth=0.6)
    top_axes.set(xlim=x_range, ylim=y_range[::-1], ylabel=f"y ({UNIT_LABELS[unit]})", xticks=[])
    side_axes.set(
        xlim=x_range, ylim=z_range[::-1], xlabel=f"x ({UNIT_LABELS[unit]})", ylabel=f"z ({UNIT_LABELS[z_unit]})"
    )
    figure.colorbar(lines, cax=colorbar_axes, label=f"Depth ({UNIT_LABELS[z_unit]})")


def create_lot_plot(key: str, label: str, values_by_lot: Mapping[str, Sequence[float]]) -> Plot:
    """Return the plot of one quantity, with a dot per field and a bar at each lot's mean."""
    height_inches = min(0.5 + 0.4 * len(values_by_lot), MAX_PLOT_HEIGHT_INCHES)

    def draw_lots(figure: FigureBase) -> None:
        axes = figure.add_axes((0.04, 0.3 / height_inches, 0.9, 1 - 0.45 / height_inches), yticks=[])
        axes.locator_params("x", nbins=5)
        for lot_index, (lot, values) in enumerate(values_by_lot.items()):
            axes.plot(values, np.full(len(values), lot_index), "o", alpha=0.6)
            axes.plot(np.mean(values), lot_index, "k|", markersize=10)
            name = shorten_name(lot, MAX_LOT_LABEL_LENGTH)
            axes.text(0.015, lot_index - 0.28, name, transform=axes.get_yaxis_transform(), clip_on=True)
        axes.set_ylim(len(values_by_lot) - 0.7, -0.7)

    return Plot(key, label, draw_lots, (PLOT_SIZE_INCHES[0], height_inches))
