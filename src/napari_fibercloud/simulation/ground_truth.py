"""The exact edges and axes of a simulated web."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from .bodies import Body
from .projection import project_body

FIBER_COLUMN, EDGE_VISIBLE, AXIS_VISIBLE = 3, 4, 5  # column indices
DEPTH_TOLERANCE_PX = 1e-3  # so that rounding does not make a bond patch occlude its own outline
BOND_INDEX = -1  # the fiber index of a bond patch's outline


class FiberSamples(NamedTuple):
    """One row for each pixel of fiber length. An edge is the outline along z, at the depth of the axis."""

    edges: np.ndarray  # slice, y, x, fiber or BOND_INDEX, visible, and dy and dx to the axis
    axes: np.ndarray  # slice, y, x, fiber, half-width in pixels, visible


def compute_fiber_samples(
    web: list[Body], shape: tuple[int, int, int], step_px: float, margin: float = 0.0
) -> FiberSamples:
    """List the edges and axes up to `margin` slices or pixels outside the stack; occluded ones are not visible."""
    fibers = {index: body for index, body in enumerate(web) if body.kind == "fiber"}
    if not fibers:
        return FiberSamples(np.empty((0, 7), np.float32), np.empty((0, 6), np.float32))
    edge_tables, axis_tables = [], []
    for index, body in fibers.items():
        fiber_id, visible = np.full(len(body.axis), index), np.ones(len(body.axis))
        axis_tables.append(np.column_stack([body.axis, fiber_id, body.half_width, visible]))
        offset = body.lateral * body.half_width[:, None]
        edge_tables += [
            np.column_stack([body.axis + side, fiber_id, visible, -side[:, 1:]]) for side in (offset, -offset)
        ]
    edges, axes = np.concatenate(edge_tables), np.concatenate(axis_tables)

    inner_radii = np.concatenate([np.minimum(body.half_width, body.half_height) for body in fibers.values()])
    distance, nearest = cKDTree(axes[:, :3]).query(edges[:, :3])
    edges = edges[(axes[nearest, 3] == edges[:, 3]) | (distance > 0.9 * inner_radii[nearest])]  # not inside a junction

    edges = np.concatenate([edges, *(_sample_bond_outline(body) for body in web if body.kind == "bond")])

    top_depth, top_body = _compute_depth_buffer(web, shape[1:])
    tables = []
    for table, visible_column in ((edges, EDGE_VISIBLE), (axes, AXIS_VISIBLE)):
        pixel = tuple(np.clip(np.rint(table[:, 1:3]), 0, np.subtract(shape[1:], 1)).astype(int).T)
        table[:, visible_column] = (top_body[pixel] == table[:, 3]) | (
            top_depth[pixel] >= table[:, 0] - DEPTH_TOLERANCE_PX
        )
        table[:, 0] /= step_px
        is_inside = np.all((table[:, :3] >= -margin) & (table[:, :3] <= np.add(shape, margin - 1)), axis=1)
        tables.append(table[is_inside].astype(np.float32))
    return FiberSamples(*tables)


def _sample_bond_outline(bond: Body) -> np.ndarray:
    """Return edge rows, one pixel apart, around `bond`. Their dy and dx are a normal of the outline."""
    offset = bond.lateral * bond.half_width[:, None]
    polygon = np.concatenate([bond.axis + offset, (bond.axis - offset)[::-1], (bond.axis + offset)[:1]])
    arc_length = np.append(0, np.linalg.norm(np.diff(polygon, axis=0), axis=1).cumsum())
    outline = np.column_stack([np.interp(np.arange(arc_length[-1]), arc_length, column) for column in polygon.T])
    normals = np.gradient(outline, axis=0)[:, :0:-1] * [1, -1]
    return np.column_stack([outline, np.tile([BOND_INDEX, 1], (len(outline), 1)), normals])


def _compute_depth_buffer(web: list[Body], shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Return the depth and the index of the shallowest fiber or bond at each pixel."""
    top_depth, top_body = np.full(shape, np.inf), np.full(shape, -1)
    for index, body in enumerate(web):
        if body.kind in ("fiber", "bond"):
            projection = project_body(body, shape)
            is_shallower = projection.depth < top_depth[projection.rows, projection.columns]
            pixel = projection.rows[is_shallower], projection.columns[is_shallower]
            top_depth[pixel], top_body[pixel] = projection.depth[is_shallower], index
    return top_depth, top_body
