"""The commands `info`, `reconstruct` and `simulate`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

import napari_fibercloud as fc

from ..core.settings import (
    CalibrationSettings,
    ReconstructionSettings,
    RefocusSettings,
    RigSettings,
    SelectionSettings,
    SimulationSettings,
)
from .flags import InputsArgument, JsonFlag, OverwriteFlag, PresetOption, add_settings_flags, create_output_option


@add_settings_flags(SelectionSettings, CalibrationSettings, RigSettings)
def show_input_info(
    inputs: InputsArgument, as_json: JsonFlag = False, preset: PresetOption = None, **options: Any
) -> None:
    """Show the shape and calibration of a stack or an array of views."""
    from ..io.inputs import open_input
    from ..options import INPUT_OPTIONS, parse_input_request

    images = open_input(inputs, parse_input_request(options | {"preset": preset}, INPUT_OPTIONS))
    print(json.dumps(_summarize_input(images)) if as_json else "\n".join([images.format_description(), *images.notes]))


def _summarize_input(images: "fc.Stack | fc.ViewGrid") -> dict[str, Any]:
    summary: dict[str, Any] = {
        "shape": images.shape,
        "dtype": images.dtype.name,
        "spacing_um": (None,) * 3,
        "color": images.color,
        "notes": images.notes,
    }
    if isinstance(images, fc.Stack):
        summary["spacing_um"] = images.geometry.spacing
        summary["choices"] = {axis: {"taken": index, "count": count} for axis, (index, count) in images.choices.items()}
    elif lattice := images.lattice:
        summary["grid"] = lattice.lens_counts
        summary["lens_pixels"] = lattice.pitch_px.tolist()
        summary["rotation_deg"] = lattice.rotation_deg
    elif not images.in_sequence:
        summary["grid"] = (images.grid_indices.max(axis=0) + 1).tolist()
    return summary


def _create_image_option(flag: str, description: str) -> Any:
    return typer.Option(flag, help=f"Also write {description}, as a TIFF.")


@add_settings_flags(SelectionSettings, CalibrationSettings, ReconstructionSettings, RigSettings, RefocusSettings)
def reconstruct_cloud(
    inputs: InputsArgument,
    cloud_path: Annotated[Path, create_output_option("The cloud to write: .ply, .csv or .vtu.")],
    depth_map_path: Annotated[Path | None, _create_image_option("--depth-map", "a depth map")] = None,
    all_in_focus_path: Annotated[Path | None, _create_image_option("--all-in-focus", "an all-in-focus image")] = None,
    refocused_path: Annotated[Path | None, _create_image_option("--refocused", "an array's refocused stack")] = None,
    focused_path: Annotated[
        Path | None, _create_image_option("--focused", "that stack without its off-focus points")
    ] = None,
    overwrite: OverwriteFlag = False,
    preset: PresetOption = None,
    **options: Any,
) -> None:
    """Turn a z-stack, or an array of views, into a point cloud."""
    from ..io.images import expand_paths
    from ..io.inputs import open_input
    from ..options import parse_reconstruction_request
    from ..workflows.export import ExportRequest, ImageKind, export_reconstruction, validate_export
    from ..workflows.reconstruct_input import reconstruct_input
    from .console import run_with_progress_bar

    request = parse_reconstruction_request(options | {"preset": preset}, as_views=bool(refocused_path or focused_path))
    image_paths = {
        ImageKind.DEPTH_MAP: depth_map_path,
        ImageKind.ALL_IN_FOCUS: all_in_focus_path,
        ImageKind.REFOCUSED: refocused_path,
        ImageKind.FOCUSED: focused_path,
    }
    export_request = ExportRequest(cloud_path, {kind: path for kind, path in image_paths.items() if path}, overwrite)
    images = open_input(inputs, request.input)
    validate_export(export_request, expand_paths(inputs))
    result = run_with_progress_bar(reconstruct_input(images, request), "Reconstructing")
    cloud = result.cloud
    run_with_progress_bar(export_reconstruction(cloud, result.image_source, export_request), "Writing")
    units = " and ".join(dict.fromkeys(cloud.geometry.units))
    print(images.format_description(), *cloud.notes, sep="\n")
    print(f"Wrote {len(cloud):,} points, in {units}, to {cloud_path}, computed on the {result.device_name}.")


@add_settings_flags(SimulationSettings)
def simulate_stack(
    output_path: Annotated[Path, create_output_option("The TIFF to write; the truth goes beside it.")],
    overwrite: OverwriteFlag = False,
    **options: Any,
) -> None:
    """Render a simulated web, with its exact edges and axes."""
    from ..io.atomic import validate_output_path
    from ..io.tiff_export import save_tiff, validate_tiff_path

    validate_tiff_path(output_path, overwrite=overwrite)
    truth_path = output_path.with_suffix(".npz")
    validate_output_path(truth_path, overwrite=overwrite)
    stack, truth = fc.simulate(**options)
    from ..io.truths import save_truth

    save_tiff(stack.to_array(), stack.geometry, output_path, overwrite=overwrite)
    save_truth(truth, stack.geometry, truth_path, overwrite=overwrite)
    print(f"Wrote {output_path}, and its truth to {truth_path}.")
