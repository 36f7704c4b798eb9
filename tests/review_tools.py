"""Fields whose fibers are known exactly, for tests that do not depend on the tracer."""

from dataclasses import replace

import numpy as np

import napari_fibercloud as fc
from napari_fibercloud.core.micrograph import create_micrograph
from napari_fibercloud.tracing.lines import resample_line

MIN_AXIS_SAMPLE_COUNT = 80


def create_line(start_yx, end_yx, z=10.0, radius=5.0):
    return resample_line(np.array([[z, *start_yx, radius, 1], [z, *end_yx, radius, 1]]))


def create_true_fibers(slices, truth, pixel_size=0.5):
    axes = (truth.axes[truth.axes[:, 3] == index] for index in np.unique(truth.axes[:, 3]))
    lines = [
        np.column_stack([axis[:, [0, 1, 2, 4]], np.ones(len(axis))])
        for axis in axes
        if len(axis) >= MIN_AXIS_SAMPLE_COUNT
    ]
    fibers = fc.Fibers(dict(enumerate(map(resample_line, lines), 1)), fc.Geometry(5, (pixel_size,) * 2), slices.shape)
    return replace(fibers, micrograph=create_micrograph(slices.min(axis=0)))


def select_clicks(line):
    """Return four (row, column) positions along `line`, each more than a pixel off its axis."""
    return line[np.linspace(0, len(line) - 1, 4).astype(int), 1:3] + [[1, -1], [-1, 1], [1, 1], [-1, -1]]
