"""The `dataset` commands."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

import napari_fibercloud as fc

from ..core.errors import FibercloudError
from ..core.settings import CalibrationSettings, SelectionSettings
from .flags import (
    DatasetArgument,
    InputsArgument,
    JsonFlag,
    OverwriteFlag,
    PlotOption,
    PresetOption,
    add_settings_flags,
    create_output_option,
)

MAX_LISTED_ITEM_COUNT = 10

app = typer.Typer(help="Collect, compare, merge and export observers' marks.", no_args_is_help=True)


@app.command("add")
@add_settings_flags(SelectionSettings, CalibrationSettings)
def add_items(
    dataset_directory: DatasetArgument,
    inputs: InputsArgument,
    mask_path: Annotated[
        Path | None, typer.Option("--mask", help="Edges (z, y, x); a slice with marks counts as reviewed.")
    ] = None,
    observer: Annotated[str, typer.Option("--observer", help="Who drew the mask.")] = "",
    slice_index: Annotated[
        int | None, typer.Option("--slice", help="The one slice to add, or that a 2D mask is of.")
    ] = None,
    suggestion_count: Annotated[
        int, typer.Option("--suggest", min=1, help="Without a mask or a slice: how many slices to choose.")
    ] = 8,
    preset: PresetOption = None,
    **options: Any,
) -> None:
    """Add slices of a stack, with a mask made elsewhere or for painting in napari."""
    stack = fc.read(inputs, preset=preset, **options)
    from ..io.dataset import Dataset
    from ..workflows.dataset_items import add_masked_slices, add_slices, add_suggested_slices
    from .console import run_with_progress_bar

    if mask_path:
        job = add_masked_slices(dataset_directory, stack, mask_path, observer, slice_index)
    elif observer:
        raise FibercloudError("An observer goes with a mask; give --mask too.")
    elif slice_index is None:
        job = add_suggested_slices(Dataset(dataset_directory, create=True), stack, suggestion_count)
    else:
        job = add_slices(Dataset(dataset_directory, create=True), stack, {slice_index: None})
    items = run_with_progress_bar(job, "Adding")
    print(f"{dataset_directory} now holds these slices of {stack.name}:", *(item.slice_index for item in items))


@app.command("info")
def show_dataset_info(dataset_directory: DatasetArgument, as_json: JsonFlag = False) -> None:
    """Count the items and each observer's work."""
    from ..core.formatting import format_count

    summary = fc.dataset_info(dataset_directory)
    contents = f"{format_count(summary['items'], 'item')} from {format_count(summary['stacks'], 'stack')}"
    lines = [f"{contents}; {summary['marked_by_two_or_more']} marked by two or more."]
    for observer, counts in summary["observers"].items():
        lines.append(f"{observer}: " + ", ".join(f"{count} {key.replace('_', ' ')}" for key, count in counts.items()))
    print(json.dumps(summary) if as_json else "\n".join([*lines, *summary["damaged"]]))


@app.command("agreement")
def show_agreement(
    dataset_directory: DatasetArgument,
    as_json: JsonFlag = False,
    plot_path: PlotOption = None,
    overwrite: OverwriteFlag = False,
) -> None:
    """Measure how well the observers agree, and list the items on which they differ most."""
    from ..io.atomic import validate_output_suffix
    from ..io.dataset import Dataset
    from ..workflows.datasets import compare_observers
    from .console import run_with_progress_bar

    if plot_path:
        validate_output_suffix(plot_path, "a PNG", (".png",), overwrite=overwrite)
    result = run_with_progress_bar(compare_observers(Dataset(dataset_directory)), "Comparing")
    if plot_path:
        from ..reporting.plots import plot_kurtosis, save_plot

        save_plot(plot_kurtosis(result.kurtosis_histograms), plot_path, overwrite=overwrite)
    item_lines = [
        f"F {f_score:.2f}  {item}{' (settled)' if is_adjudicated else ''}"
        for item, f_score, is_adjudicated in result.items[:MAX_LISTED_ITEM_COUNT]
    ]
    print(json.dumps(result.to_summary()) if as_json else "\n".join([str(result), *item_lines]))


@app.command("merge")
def merge_into_dataset(
    target_directory: DatasetArgument,
    source_directory: Annotated[Path, typer.Argument(metavar="OTHER", help="The dataset to copy in.")],
) -> None:
    """Copy OTHER into DATASET. Of one observer's two versions the later counts, and the other is archived."""
    from ..core.formatting import format_count
    from ..io.dataset import Dataset
    from ..workflows.datasets import merge_datasets
    from .console import run_with_progress_bar

    source = Dataset(source_directory)
    target = Dataset(target_directory, create=True)
    run_with_progress_bar(merge_datasets(target, source), "Merging")
    message = f"{target_directory} now holds {format_count(len(target.items), 'item')}."
    print(*source.read_errors, *target.read_errors, message, sep="\n")


@app.command("export")
def export_dataset(
    dataset_directory: DatasetArgument, output_directory: Annotated[Path, create_output_option("A new folder.")]
) -> None:
    """Write plain pairs of images and masks."""
    from ..io.dataset import Dataset
    from ..workflows.datasets import export_image_mask_pairs
    from .console import run_with_progress_bar

    dataset = Dataset(dataset_directory)
    image_count = run_with_progress_bar(export_image_mask_pairs(dataset, output_directory), "Exporting")
    print(*dataset.read_errors, f"Wrote {image_count} images with their masks to {output_directory}.", sep="\n")
