"""The public Python functions. Each parses its keyword options, then imports and runs a job.

An option has the name of its command-line flag, with underscores. Invalid input raises `FibercloudError`.
"""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .core.cloud import PointCloud
from .core.errors import FibercloudError, translate_memory_errors
from .core.fibers import Fibers
from .core.flow_result import FlowResult
from .core.jobs import Job, run_job
from .core.measurement import Measurement
from .core.settings import (
    CalibrationSettings,
    EnsembleTrainingSettings,
    ReconstructionSettings,
    ReportSettings,
    RigSettings,
    SimulationSettings,
    SolidExportSettings,
    TrainingSettings,
    ViewSimulationSettings,
)
from .core.stack import Stack
from .core.views import ViewGrid
from .options import (
    ENSEMBLE_TRAINING_OPTIONS,
    FLOW_OPTIONS,
    FUSION_OPTIONS,
    INPUT_OPTIONS,
    MEASUREMENT_OPTIONS,
    PRESET_OPTIONS,
    REFOCUS_OPTIONS,
    STACK_OPTIONS,
    Options,
    list_option_names,
    parse_batch_request,
    parse_flow_request,
    parse_input_request,
    parse_measurement_request,
    parse_reconstruction_request,
    parse_settings,
    reject_unknown_options,
)

if TYPE_CHECKING:
    from .quality.limits import LimitCheck
    from .simulation.truth import Truth
    from .workflows.batch_results import BatchResult
    from .workflows.reconstruct import ReconstructionResult
    from .workflows.refocus import Refocuser
    from .workflows.updates import ReconstructionUpdate, ResultUpdate

PathLike = str | os.PathLike[str]


@translate_memory_errors()
def read(path: PathLike | Sequence[PathLike], **options: Any) -> Stack:
    """Open a z-stack without loading its pixels.

    Parameters
    ----------
    path : path or sequence of paths
        A file, a directory of slices, or the slices' files.
    **options
        `channel`, `time`, `position` and `time_as_z` select a stack from the file. `pixel_size` and `z_step` (µm),
        `flip_z`, `sample_index` and `immersion_index` override its calibration, or that of a saved `preset`.

    Returns
    -------
    Stack
        Its `shape` is (z, y, x). `Stack.to_array` loads the pixels.
    """
    request = parse_input_request(options, STACK_OPTIONS)
    from .io.inputs import open_stack

    return open_stack(path, request)


@translate_memory_errors()
def read_views(source: Any, **options: Any) -> ViewGrid:
    """Open an array of views from a camera array, a moving camera or a lens array.

    Parameters
    ----------
    source : path, sequence of paths, numpy.ndarray or ViewGrid
        A directory of views, a TIFF, or a mosaic. In memory, the axes are (row, column, y, x), with a last axis of
        length 3 for color.
    **options
        The rig: `grid` (rows, columns), `order`, `parallax`, `lens_pixels` (px), and `pitch`, `focal_length`,
        `sensor_width` and `zero_shift_depth` (mm). They override those of a saved `preset`.

    Returns
    -------
    ViewGrid
        Its `shape` is (view, y, x).
    """
    request = parse_input_request(options, INPUT_OPTIONS)
    from .io.inputs import open_views

    return open_views(source, request)


@translate_memory_errors()
def reconstruct(source: Any, **options: Any) -> PointCloud:
    """Reconstruct a point cloud from a z-stack or an array of views.

    Parameters
    ----------
    source : Stack, ViewGrid, numpy.ndarray, path or sequence of paths
        An array is a z-stack (z, y, x) or (z, y, x, 3), unless an option of `read_views` or `refocus` is given.
    **options
        `method`, `model`, `device`, `threshold`, `depth_rule`, `align`, `level`, `clean`, `binning` and `z_binning`;
        and the options of `read`, or those of `read_views` and `refocus`.

    Returns
    -------
    PointCloud
        `xyz` (n, 3) is in µm for a calibrated stack, and in mm for views with a known rig. `zyx` (n, 3) is in slices
        and pixels. `notes` lists the corrections and limitations.
    """
    return run_job(_create_reconstruction_job(source, options)).cloud


@translate_memory_errors()
def reconstruct_live(source: Any, **options: Any) -> Iterator["ReconstructionUpdate"]:
    """Run `reconstruct` incrementally. To cancel, stop iterating.

    Parameters
    ----------
    source, **options
        As for `reconstruct`.

    Yields
    ------
    ReconstructionUpdate
        The progress, `done` of `total`, and the new `points` as a `PointCloud`. Together, the points of all updates
        are the cloud that `reconstruct` returns.
    """
    from .workflows.updates import iter_reconstruction_updates

    return iter_reconstruction_updates(_create_reconstruction_job(source, options))


def _create_reconstruction_job(input_source: Any, options: Options) -> "Job[ReconstructionResult]":
    request = parse_reconstruction_request(options)
    from .io.inputs import open_input
    from .workflows.reconstruct_input import reconstruct_input

    return reconstruct_input(open_input(input_source, request.input), request)


@translate_memory_errors()
def all_in_focus(source: Any, **options: Any) -> np.ndarray:
    """Fuse a z-stack into one image in which every pixel is sharp.

    Parameters
    ----------
    source : Stack, numpy.ndarray, path or sequence of paths
        A z-stack. For an array of views, use `refocus`.
    **options
        As for `reconstruct` with a z-stack.

    Returns
    -------
    numpy.ndarray
        Shape (y, x) or (y, x, 3), aligned with the first slice. An integer stack keeps its dtype.
    """
    request = parse_reconstruction_request(options, FUSION_OPTIONS)
    from .io.inputs import open_stack

    stack = open_stack(source, request.input)
    from .workflows.fusion import fuse_stack

    return run_job(fuse_stack(stack, request.reconstruction))


@translate_memory_errors()
def refocus(source: Any, **options: Any) -> "Refocuser":
    """Load and correct an array of views, to render its refocused planes.

    Parameters
    ----------
    source
        As for `read_views`.
    **options
        `depths` (near, far), in mm or, without a rig, in pixels of shift; `photons` per view and their `seed`;
        `dark_level`, `gain`, `keep_backdrop`, `otsu` and `device`; and the options of `read_views`.

    Returns
    -------
    Refocuser
        Its methods `plane`, `refocused`, `focused` and `all_in_focus` render the images.
    """
    request = parse_reconstruction_request(options, REFOCUS_OPTIONS)
    from .io.inputs import open_views

    grid = open_views(source, request.input)
    from .workflows.refocus import load_views

    return run_job(load_views(grid, request.refocus, request.reconstruction.device))


@translate_memory_errors()
def train_ensemble(source: Any, output: PathLike, *, overwrite: bool = False, **options: Any) -> dict[str, Any]:
    """Train the ensemble of Patel et al. on an array of views, for `reconstruct` with ``model=output``.

    Parameters
    ----------
    source
        As for `read_views`.
    output : path
        The .safetensors file to write.
    overwrite : bool
        Whether to replace an existing file.
    **options
        `targets`, `masks`, `plane_pixels`, `epochs`, `batch`, `rate` and `trials`; and the options of `refocus`.

    Returns
    -------
    dict
        The model's metadata and hyperparameters, and ``training_iou``: its score on its own training planes.
    """
    request = parse_reconstruction_request(options, ENSEMBLE_TRAINING_OPTIONS)
    settings = parse_settings(EnsembleTrainingSettings, options)
    from .training.ensemble_training import load_and_train_ensemble

    return run_job(load_and_train_ensemble(source, request, settings, Path(output), overwrite=overwrite)).to_summary()


def save_preset(name: str, *, overwrite: bool = False, **options: Any) -> None:
    """Save a z-stack's calibration or an array's rig, for use as the `preset` option.

    Parameters
    ----------
    name : str
        The name of the preset.
    overwrite : bool
        Whether to replace a preset of that name.
    **options
        Either the calibration options of `read`, or the rig options of `read_views`.
    """
    reject_unknown_options(options, PRESET_OPTIONS)
    rig, calibration = parse_settings(RigSettings, options), parse_settings(CalibrationSettings, options)
    if rig != RigSettings() and calibration != CalibrationSettings():
        raise FibercloudError("A preset holds a z-stack's calibration or an array's rig, not both.")
    from .io import presets

    presets.save_preset(name, calibration if rig == RigSettings() else rig, overwrite=overwrite)


@translate_memory_errors()
def measure(source: Any, **options: Any) -> Measurement:
    """Trace the fibers of a web, and measure their diameter, orientation and porosity.

    Parameters
    ----------
    source : PointCloud, Fibers, Stack, numpy.ndarray, path or sequence of paths
        A cloud, center lines, or a z-stack (z, y, x), which is reconstructed first. A single image, (y, x) or
        (y, x, 3), gives no quantity that needs depth.
    **options
        `machine_direction` (degrees from x toward y), `density` (g/cm³), `imaging`, `objective`, and `region` (left,
        right, top, bottom) in pixels; and the options of `reconstruct` with a z-stack. Of those, a cloud takes only
        `threshold`, `pixel_size` and `z_step`.

    Returns
    -------
    Measurement
        `summary` has the keys of summary.json, which name their units. `table` has the columns of fibers.csv, and
        `traced` the center lines.
    """
    return run_job(_create_measurement_job(source, options))


@translate_memory_errors()
def measure_live(source: Any, **options: Any) -> Iterator["ResultUpdate[Measurement]"]:
    """Run `measure` incrementally. To cancel, stop iterating.

    Parameters
    ----------
    source, **options
        As for `measure`.

    Yields
    ------
    ResultUpdate
        The progress, `done` of `total`. The last update's `result` is the `Measurement`.
    """
    from .workflows.updates import iter_result_updates

    return iter_result_updates(_create_measurement_job(source, options))


def _create_measurement_job(input_source: Any, options: Options) -> Job[Measurement]:
    request = parse_measurement_request(options, MEASUREMENT_OPTIONS)
    from .io.inputs import open_measurable
    from .workflows.measure import measure_source

    return measure_source(open_measurable(input_source, request.input), request.reconstruction, request.measurement)


def check_limits(measurement: Measurement, limits: PathLike) -> list["LimitCheck"]:
    """Check a measurement against a limits file.

    Parameters
    ----------
    measurement : Measurement
        The result of `measure`.
    limits : path
        A TOML file with one table per key of summary.json, each with `min`, `max` or both.

    Returns
    -------
    list of LimitCheck
        For each limit, its `key`, the `value` and `interval`, a `reason`, and a `status` of ``"pass"``, ``"fail"`` or
        ``"inconclusive"``. Only ``"pass"`` meets the limit.
    """
    if not isinstance(measurement, Measurement):
        raise FibercloudError("Limits apply to a measurement; call `measure` first.")
    from .io.limits import load_limits
    from .quality.limits import check_limits as check_summary_limits

    return check_summary_limits(load_limits(Path(limits)), measurement.summary)


@translate_memory_errors()
def flow(source: Any, **options: Any) -> FlowResult:
    """Compute a web's permeability, through-pores and filtration efficiency. None was compared with a physical test.

    Parameters
    ----------
    source : Measurement, PointCloud, Fibers, Stack, numpy.ndarray, path or sequence of paths
        A calibrated measurement, or what `measure` takes. With ``segmented=True``, a volume (z, y, x) in which nonzero
        is solid.
    **options
        `face_velocity` (cm/s), `fluid`, `viscosity` (mPa s), `test_pressure` (Pa), `surface_tension` (mN/m) and
        `particle_density` (g/cm³); `in_plane`, `voxel` (µm) and `tolerance` for the solver; `thickness` (µm) or
        `basis_weight` (g/m²), `diameter_scale`, `webs` and `seed` for the generated web; and the options of `measure`.

    Returns
    -------
    FlowResult
        `summary` has the keys of flow.json, and `field` the velocity.
    """
    return run_job(_create_flow_job(source, options))


@translate_memory_errors()
def flow_live(source: Any, **options: Any) -> Iterator["ResultUpdate[FlowResult]"]:
    """Run `flow` incrementally. To cancel, stop iterating.

    Parameters
    ----------
    source, **options
        As for `flow`.

    Yields
    ------
    ResultUpdate
        The progress, `done` of `total`. The last update's `result` is the `FlowResult`.
    """
    from .workflows.updates import iter_result_updates

    return iter_result_updates(_create_flow_job(source, options))


def _create_flow_job(input_source: Any, options: Options) -> Job[FlowResult]:
    request = parse_flow_request(options, FLOW_OPTIONS)
    from .io.inputs import open_measurable
    from .workflows.flow import compute_flow

    is_measured = isinstance(input_source, Measurement)
    return compute_flow(input_source if is_measured else open_measurable(input_source, request.input), request)


@translate_memory_errors()
def batch(
    inputs: PathLike | Sequence[PathLike], output: PathLike, *, overwrite: bool = False, **options: Any
) -> dict[str, Any]:
    """Measure many z-stacks, and compare their lots. Repeating the call resumes an interrupted batch.

    Parameters
    ----------
    inputs : path or sequence of paths
        Files, directories or glob patterns. Each stack is a field, or each 2D image if `single_images` is true. Each
        directory of fields is a lot.
    output : path
        The directory for fields.csv, lots.json, report.html, results.xlsx, overlay.png and each field's result.
    overwrite : bool
        Whether to measure again the fields that `output` already holds.
    **options
        `workers`, or a dask `cluster` address; the options of `measure` other than `time` and `position`; and those
        of `save`. ``flow=True``, or any option of `flow`, adds each field's flow and each lot's generated web.

    Returns
    -------
    dict
        The content of lots.json. A field that fails raises no error; it is listed under ``failures``.
        With `limits`, ``limits_met`` says whether all fields passed.
    """
    return run_job(_create_batch_job(inputs, output, options, overwrite=overwrite)).to_summary()


@translate_memory_errors()
def batch_live(
    inputs: PathLike | Sequence[PathLike], output: PathLike, *, overwrite: bool = False, **options: Any
) -> Iterator["ResultUpdate[BatchResult]"]:
    """Run `batch` incrementally. To cancel, stop iterating.

    Parameters
    ----------
    inputs, output, overwrite, **options
        As for `batch`.

    Yields
    ------
    ResultUpdate
        The progress, `done` of `total` fields. The last update's `result` is the `BatchResult`.
    """
    from .workflows.updates import iter_result_updates

    return iter_result_updates(_create_batch_job(inputs, output, options, overwrite=overwrite))


def _create_batch_job(
    inputs: PathLike | Sequence[PathLike], output_directory: PathLike, options: Options, *, overwrite: bool
) -> "Job[BatchResult]":
    request = parse_batch_request(options)
    from .workflows.batch import measure_batch

    input_list = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    return measure_batch(input_list, Path(output_directory), request, overwrite=overwrite)


@translate_memory_errors()
def save(
    cloud: PointCloud | Measurement | FlowResult, path: PathLike, *, overwrite: bool = False, **options: Any
) -> None:
    """Write a cloud to a file, or a measurement or a flow result into a directory.

    Parameters
    ----------
    cloud : PointCloud, Measurement or FlowResult
        What to write.
    path : path
        For a cloud, a .ply, .csv or .vtu file. For a measurement, the directory for summary.json, fibers.csv,
        centerlines.vtu, report.html, results.xlsx and overlay.png. For a flow result, the directory for flow.json,
        report.html, results.xlsx and velocity.vti.
    overwrite : bool
        Whether to replace existing files.
    **options
        For a measurement only: `stl` and `labels` also write web.stl and labels.tif, with a `voxel` size in µm.
        For it or a flow result: `pdf` and `svg` also write report.pdf and the plots, and the outcome of a `limits` file
        goes into the reports.
    """
    if isinstance(cloud, Measurement):
        reject_unknown_options(options, list_option_names(SolidExportSettings, ReportSettings))
        solid_settings = parse_settings(SolidExportSettings, options)
        report_settings = parse_settings(ReportSettings, options)
        from .workflows.measure import export_measurement

        run_job(export_measurement(cloud, Path(path), solid_settings, report_settings, overwrite=overwrite))
    elif isinstance(cloud, FlowResult):
        report_settings = ReportSettings(**options)
        from .workflows.flow_export import export_flow

        run_job(export_flow(cloud, Path(path), report_settings, overwrite=overwrite))
    elif isinstance(cloud, PointCloud):
        reject_unknown_options(options)
        from .io.clouds import save_cloud

        save_cloud(cloud, Path(path), overwrite=overwrite)
    else:
        raise FibercloudError("Only a cloud or a measurement can be saved; measure fibers first, and save that.")


@translate_memory_errors()
def load(path: PathLike) -> PointCloud | Fibers:
    """Read a cloud or a project.

    Parameters
    ----------
    path : path
        A .ply, .csv, .vtu or .fibercloud file, as `save` writes it.

    Returns
    -------
    PointCloud or Fibers
        The cloud, with the calibration, extent and notes that the format records; or the corrected fibers of a
        project, which `measure` measures with the project's settings.
    """
    from .io.clouds import load_cloud
    from .io.projects import is_project, load_project

    return load_project(Path(path)) if is_project(Path(path)) else load_cloud(Path(path))


@translate_memory_errors()
def simulate(**options: Any) -> tuple[Stack, "Truth"]:
    """Render a z-stack of a random web, with its exact edges and axes.

    Parameters
    ----------
    **options
        `imaging`; `slices`, `height` and `width`; `pixel_size`, `z_step` and `diameter` (µm); `tilt` (degrees);
        `aperture`, `diameter_spread`, `coverage`, `alignment`, `bonds`, `noise` and `seed`.

    Returns
    -------
    stack : Stack
        The calibrated stack, of shape (`slices`, `height`, `width`).
    truth : Truth
        Two float32 arrays, sampled once per pixel of fiber length inside the stack, with z in slices and y and x in
        pixels. ``truth.edges`` (n, 5) has the columns z, y, x, fiber index and visibility (0 where another fiber or a
        bond covers the edge, otherwise 1); an edge lies at the depth of its fiber's axis. ``truth.axes`` (m, 5) has
        the columns z, y, x, fiber index and radius in pixels.
    """
    settings = SimulationSettings(**options)
    from .simulation.stacks import simulate_stack

    slices, geometry, truth = simulate_stack(settings)
    return Stack(f"Simulated {settings.imaging}", slices.shape, slices.dtype, slices.__getitem__, geometry), truth


@translate_memory_errors()
def simulate_views(**options: Any) -> tuple[ViewGrid, np.ndarray]:
    """Render the views of a camera array, with the true depth.

    Parameters
    ----------
    **options
        `scene` and `backdrop`; `rows` and `columns` of views; `height`, `width` and `jitter` (px); `slant` and `roll`
        (degrees); `flicker` and `seed`.

    Returns
    -------
    views : ViewGrid
        The views, with their rig.
    depth : numpy.ndarray
        The center view's depth in mm, of shape (`height`, `width`). It is NaN where there is no object.
    """
    settings = ViewSimulationSettings(**options)
    from .io.images.views import create_views_from_array
    from .simulation import arrays

    views, rig, depth = arrays.simulate_views(settings)
    return create_views_from_array(views, rig, f"Simulated array of {settings.scene}"), depth


@translate_memory_errors()
def add_to_dataset(dataset: PathLike, source: Any, *, mask: PathLike, observer: str, **options: Any) -> int:
    """Add the annotated slices of a z-stack to a dataset.

    Parameters
    ----------
    dataset : path
        The dataset's directory. It is created if it does not exist.
    source : Stack, numpy.ndarray, path or sequence of paths
        The z-stack (z, y, x).
    mask : path
        An image (z, y, x) that is nonzero on in-focus edges. Each slice with an edge counts as fully reviewed.
    observer : str
        The name of the person who drew the mask.
    **options
        As for `read`.

    Returns
    -------
    int
        The number of annotated slices.
    """
    stack = read(source, **options)
    from .workflows.dataset_items import add_masked_slices

    return len(run_job(add_masked_slices(Path(dataset), stack, Path(mask), observer)))


def dataset_info(dataset: PathLike) -> dict[str, Any]:
    """Count a dataset's items and each observer's annotations.

    Parameters
    ----------
    dataset : path
        The dataset's directory.

    Returns
    -------
    dict
        The counts ``items``, ``stacks``, ``marked_by_two_or_more`` and ``settled``; the counts of each of the
        ``observers``; and, under ``damaged``, a message for each unreadable file.
    """
    from .io.dataset import Dataset

    return Dataset(Path(dataset)).to_summary()


@translate_memory_errors()
def agreement(dataset: PathLike) -> dict[str, Any]:
    """Measure the agreement between a dataset's observers, where at least two reviewed the same region.

    Parameters
    ----------
    dataset : path
        The dataset's directory.

    Returns
    -------
    dict
        ``tolerant_f``, Cohen's ``kappa`` and ``kurtosis_overlap``; each item's F under ``items``; the number of items
        that are ``not_independent``; and, under ``damaged``, a message for each unreadable file.
    """
    from .io.dataset import Dataset
    from .workflows.datasets import compare_observers

    return run_job(compare_observers(Dataset(Path(dataset)))).to_summary()


@translate_memory_errors()
def train(dataset: PathLike, output: PathLike, *, overwrite: bool = False, **options: Any) -> dict[str, Any]:
    """Train a model on a dataset. Repeating the call resumes an interrupted run.

    Parameters
    ----------
    dataset : path
        The dataset's directory.
    output : path
        The .safetensors file to write.
    overwrite : bool
        Whether to replace an existing file.
    **options
        `start`, `model`, `steps`, `simulated`, `seed` and `device`.

    Returns
    -------
    dict
        The tolerant F on held-out annotations: ``f_before``, ``f_after`` and ``f_between_observers``; whether the
        model ``improved``; its path, ``model``; and, under ``damaged``, a message for each unreadable file.
    """
    settings = TrainingSettings(**options)
    from .training.fine_tuning import train_model

    return run_job(train_model(Path(dataset), Path(output), settings, overwrite=overwrite)).to_summary()


@translate_memory_errors()
def evaluate(target: PathLike, **options: Any) -> dict[str, Any]:
    """Score a model against a dataset's annotations or a simulated stack's ground truth.

    Parameters
    ----------
    target : path
        A dataset's directory, or a stack with its ground truth in the .npz file of the same name.
    **options
        `model`, `threshold` and `device`. A stack also takes `method`, `depth_rule`, `align`, `level`, `clean`,
        `binning` and `z_binning`.

    Returns
    -------
    dict
        For a dataset, ``tolerant_f``, ``strict_f`` and ``mae``. For a stack with ground truth, ``f``, ``precision``,
        ``recall``, ``depth_error`` (slices) and ``density`` (points per pixel of edge). Both have a precision-recall
        ``curve``, and every target has the smoothness ``s2`` (slices²).
    """
    settings = ReconstructionSettings(**options)
    from .workflows.evaluate import evaluate_model

    return run_job(evaluate_model(Path(target), settings)).metrics
