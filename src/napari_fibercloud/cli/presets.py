"""The `preset` commands."""

from typing import Annotated, Any

import typer

import napari_fibercloud as fc

from ..core.settings import CalibrationSettings, RigSettings
from .flags import OverwriteFlag, add_settings_flags

app = typer.Typer(help="Save a calibration under a name, for --preset and the dock.", no_args_is_help=True)
PresetNameArgument = Annotated[str, typer.Argument(metavar="NAME", help="The name of the preset.")]


@app.command("save")
@add_settings_flags(CalibrationSettings, RigSettings)
def save_preset(name: PresetNameArgument, overwrite: OverwriteFlag = False, **options: Any) -> None:
    """Save a pixel size and z step, or an array's rig."""
    fc.save_preset(name, overwrite=overwrite, **options)
    print(f"Saved the preset {name}.")


@app.command("list")
def show_presets() -> None:
    """Show the presets."""
    from ..io.presets import list_presets

    for name, preset in list_presets().items():
        values = preset.model_dump(exclude_defaults=True)
        print(f"{name}: " + ", ".join(f"{key.replace('_', ' ')} {value}" for key, value in values.items()))


@app.command("remove")
def delete_preset(name: PresetNameArgument) -> None:
    """Delete a preset."""
    from ..io.presets import remove_preset

    remove_preset(name)
