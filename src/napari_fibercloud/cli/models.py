"""The commands `train`, `evaluate`, `pretrain` and `pretrain-sections`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from ..core.errors import FibercloudError
from ..core.settings import PretrainingSettings, ReconstructionSettings, SectionTrainingSettings, TrainingSettings
from .flags import DatasetArgument, JsonFlag, ModelOutputOption, OverwriteFlag, PlotOption, add_settings_flags


@add_settings_flags(TrainingSettings)
def run_training(
    dataset_directory: DatasetArgument,
    output_path: ModelOutputOption,
    as_json: JsonFlag = False,
    overwrite: OverwriteFlag = False,
    **options: Any,
) -> None:
    """Fine-tune the shipped model on a dataset. Run it again to resume."""
    settings = TrainingSettings(**options)
    from ..training.fine_tuning import train_model
    from .console import run_with_progress_bar

    result = run_with_progress_bar(
        train_model(dataset_directory, output_path, settings, overwrite=overwrite), "Training"
    )
    print(json.dumps(result.to_summary()) if as_json else result)


@add_settings_flags(ReconstructionSettings)
def run_evaluation(
    target_path: Annotated[
        Path, typer.Argument(metavar="TARGET", help="A dataset, or a simulated stack with its .npz beside it.")
    ],
    as_json: JsonFlag = False,
    plot_path: PlotOption = None,
    overwrite: OverwriteFlag = False,
    **options: Any,
) -> None:
    """Score a model against a dataset's labels or a simulated stack's truth."""
    from ..io.atomic import validate_output_suffix
    from .console import run_with_progress_bar

    settings = ReconstructionSettings(**options)
    if plot_path:
        validate_output_suffix(plot_path, "a PNG", (".png",), overwrite=overwrite)
    from ..workflows.evaluate import evaluate_model

    result = run_with_progress_bar(evaluate_model(target_path, settings), "Evaluating")
    if plot_path and not result.curves:
        raise FibercloudError(f"{target_path} has no truth beside it, so there is no precision-recall curve to plot.")
    if plot_path:
        from ..reporting.plots import plot_precision_recall, save_plot

        save_plot(plot_precision_recall(result.curves), plot_path, overwrite=overwrite)
    print(json.dumps(result.metrics) if as_json else result)


@add_settings_flags(PretrainingSettings)
def run_pretraining(
    output_path: ModelOutputOption,
    scene_directory: Annotated[
        Path, typer.Option("--scene-folder", help="Where to keep the rendered scenes, 1.3 MB each.")
    ] = Path("scenes"),
    overwrite: OverwriteFlag = False,
    **options: Any,
) -> None:
    """Rebuild the shipped model from simulation. Run it again to resume."""
    settings = PretrainingSettings(**options)
    from ..training.pretraining import pretrain_model
    from .console import run_with_progress_bar

    run_with_progress_bar(pretrain_model(output_path, scene_directory, settings, overwrite=overwrite), "Training")
    print(f"Wrote {output_path}.")


@add_settings_flags(SectionTrainingSettings)
def run_section_pretraining(output_path: ModelOutputOption, overwrite: OverwriteFlag = False, **options: Any) -> None:
    """Rebuild the shipped cross-section network from simulation."""
    settings = SectionTrainingSettings(**options)
    from ..training.cross_section_training import pretrain_section_model
    from .console import run_with_progress_bar

    run_with_progress_bar(pretrain_section_model(output_path, settings, overwrite=overwrite), "Training")
    print(f"Wrote {output_path}.")
