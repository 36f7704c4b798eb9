"""The commands `train-ensemble` and `simulate-array`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

import napari_fibercloud as fc

from ..core.settings import Device, EnsembleTrainingSettings, RefocusSettings, RigSettings, ViewSimulationSettings
from .flags import (
    InputsArgument,
    JsonFlag,
    ModelOutputOption,
    OverwriteFlag,
    PresetOption,
    add_settings_flags,
    create_output_option,
)


@add_settings_flags(RigSettings, RefocusSettings, EnsembleTrainingSettings)
def run_ensemble_training(
    inputs: InputsArgument,
    output_path: ModelOutputOption,
    device: Annotated[Device, typer.Option("--device", help="Where to compute.")] = "auto",
    as_json: JsonFlag = False,
    overwrite: OverwriteFlag = False,
    preset: PresetOption = None,
    **options: Any,
) -> None:
    """Train the six dense networks of Patel et al. on an array of views."""
    from ..options import ENSEMBLE_TRAINING_OPTIONS, parse_reconstruction_request, parse_settings
    from .console import run_with_progress_bar

    request = parse_reconstruction_request(options | {"preset": preset, "device": device}, ENSEMBLE_TRAINING_OPTIONS)
    settings = parse_settings(EnsembleTrainingSettings, options)
    from ..training.ensemble_training import load_and_train_ensemble

    job = load_and_train_ensemble(inputs, request, settings, output_path, overwrite=overwrite)
    result = run_with_progress_bar(job, "Training")
    print(json.dumps(result.to_summary()) if as_json else f"{result}\nWrote {output_path}.")


@add_settings_flags(ViewSimulationSettings)
def simulate_array(
    output_path: Annotated[Path, create_output_option("The TIFF to write; the true depth goes beside it.")],
    overwrite: OverwriteFlag = False,
    **options: Any,
) -> None:
    """Render a camera array, with the center view's true depth."""
    from ..io.tiff_export import save_tiff, save_views, validate_tiff_path

    depth_path = output_path.with_name(f"{output_path.stem}-depth.tif")
    for path in (output_path, depth_path):
        validate_tiff_path(path, overwrite=overwrite)
    grid, depth = fc.simulate_views(**options)
    save_views(grid, output_path, overwrite=overwrite)
    save_tiff(depth, None, depth_path, overwrite=overwrite, info="True depth in mm; NaN where there is nothing.")
    rig = grid.rig
    rig_flags = f"--pitch {rig.pitch} --focal-length {rig.focal_length:g} --sensor-width {rig.sensor_width:g}"
    print(f"Wrote {output_path}, and its true depth to {depth_path}. Its rig is: {rig_flags}")
