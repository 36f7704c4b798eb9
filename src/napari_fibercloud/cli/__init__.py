"""The `fibercloud` command. Commands import their jobs when they run, so that `--help` loads no NumPy."""

import gc
import io
import sys
from collections.abc import Sequence

import typer

from ..core.errors import FibercloudError, translate_memory_errors
from . import arrays, datasets, flow, measurement, models, presets, stacks, window

EXIT_INVALID_INPUT = 2
EXIT_INTERRUPTED = 130  # 128 + SIGINT
GC_THRESHOLD_OBJECTS = 100_000  # imports allocate up to a million objects, none of them garbage

app = typer.Typer(
    help="The 3D structure of fibrous webs, from an ordinary light microscope.",
    add_completion=False,
    pretty_exceptions_enable=False,
)
for name, command in {
    "gui": window.open_window,
    "info": stacks.show_input_info,
    "reconstruct": stacks.reconstruct_cloud,
    "measure": measurement.measure_web,
    "flow": flow.compute_web_flow,
    "batch": measurement.run_batch,
    "simulate": stacks.simulate_stack,
    "simulate-array": arrays.simulate_array,
    "train": models.run_training,
    "train-ensemble": arrays.run_ensemble_training,
    "evaluate": models.run_evaluation,
    "pretrain": models.run_pretraining,
    "pretrain-sections": models.run_section_pretraining,
}.items():
    app.command(name, short_help=command.__doc__)(command)  # an explicit short_help is not truncated
for name, group in {"dataset": datasets.app, "preset": presets.app}.items():
    app.add_typer(group, name=name, short_help=group.info.help)


def run_command(arguments: Sequence[str]) -> int:
    """Run one command, and return its exit status. An invalid input or option prints one line on standard error."""
    root_group = typer.main.get_group(app)
    root_group.rich_markup_mode = None  # importing rich for the command list would add a third to its time
    try:
        with translate_memory_errors():
            return root_group.main(list(arguments) or ["--help"], "fibercloud", standalone_mode=False) or 0
    except FibercloudError as error:
        message = str(error)
    except typer.Abort:
        return EXIT_INTERRUPTED
    except Exception as error:
        if not hasattr(error, "format_message"):  # typer does not export the type of its usage errors
            raise
        message = error.format_message()
    print(message, file=sys.stderr)
    return EXIT_INVALID_INPUT


def main() -> None:
    """The console script's entry point."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    gc.set_threshold(GC_THRESHOLD_OBJECTS)
    exit_status = run_command(sys.argv[1:])
    gc.freeze()  # skips a full collection at interpreter shutdown
    sys.exit(exit_status)
