"""Released commands, flags, JSON keys and tensor names. `test_stored_0_3_0` covers the keys of stored files."""

import json
import shutil
from pathlib import Path

import pytest
import safetensors
import typer

from napari_fibercloud.cli import app
from napari_fibercloud.io.ensembles import load_ensemble_metadata
from napari_fibercloud.io.models import load_model, save_model
from napari_fibercloud.network.architecture import COMPACT
from napari_fibercloud.network.midn import Midn
from napari_fibercloud.training.ensemble_training import EnsembleHyperparameters, EnsembleTrainingResult
from napari_fibercloud.training.fine_tuning import TrainingResult

STORED_DIRECTORY = Path(__file__).parent / "stored" / "0.3.0"
COMMAND_PARAMETERS = {
    "gui": ("[INPUT]"),
    "info": (
        "INPUT --json --preset --channel --time --position --time-as-z --pixel-size --z-step --flip-z/--no-flip-z "
        "--sample-index --immersion-index --array --grid --pitch --focal-length --sensor-width --zero-shift-depth "
        "--order --parallax --lens-pixels"
    ),
    "reconstruct": (
        "INPUT --output/-o --depth-map --all-in-focus --refocused --focused --overwrite --preset --channel --time "
        "--position --time-as-z --pixel-size --z-step --flip-z/--no-flip-z --sample-index --immersion-index --method "
        "--model --device --threshold --depth-rule "
        "--check/--no-check --align/--no-align --level/--no-level --clean/--no-clean "
        "--binning --z-binning --array --grid --pitch --focal-length --sensor-width --zero-shift-depth --order "
        "--parallax --lens-pixels --depths --photons --seed --dark-level --gain --keep-backdrop --otsu"
    ),
    "measure": (
        "INPUT --output/-o --json --overwrite --preset --machine-direction --density "
        "--population-densities --imaging --objective --region "
        "--cross-section --aspect-ratio "
        "--limits --pdf --svg --stl "
        "--labels --voxel --channel --time --position --time-as-z --pixel-size --z-step --flip-z/--no-flip-z "
        "--sample-index --immersion-index --method --model --device --threshold --depth-rule "
        "--check/--no-check --align/--no-align "
        "--level/--no-level --clean/--no-clean --binning --z-binning"
    ),
    "flow": (
        "INPUT --output/-o --json --overwrite --preset --segmented --face-velocity --fluid --viscosity "
        "--test-pressure --surface-tension --particle-density --in-plane --voxel --tolerance --thickness "
        "--basis-weight --diameter-scale --webs --seed --limits --pdf --svg --machine-direction --density "
        "--population-densities --imaging --objective --region --cross-section --aspect-ratio --channel --time "
        "--position --time-as-z --pixel-size --z-step --flip-z/--no-flip-z --sample-index --immersion-index --method "
        "--model --device --threshold --depth-rule --check/--no-check --align/--no-align --level/--no-level "
        "--clean/--no-clean --binning --z-binning"
    ),
    "batch": (
        "INPUT... --output/-o --overwrite --preset --single-images --flow --workers --cluster --machine-direction "
        "--density --population-densities --imaging --objective --region --cross-section --aspect-ratio --limits "
        "--pdf --svg --stl --labels --voxel --channel --time-as-z --pixel-size --z-step --flip-z/--no-flip-z "
        "--sample-index --immersion-index --method --model --device --threshold --depth-rule --check/--no-check "
        "--align/--no-align --level/--no-level --clean/--no-clean --binning --z-binning --face-velocity --fluid "
        "--viscosity --test-pressure --surface-tension --particle-density --in-plane --tolerance --thickness "
        "--basis-weight --diameter-scale --webs --seed"
    ),
    "simulate": (
        "--output/-o --overwrite --imaging --slices --height --width --pixel-size --z-step --aperture --diameter "
        "--diameter-spread --coverage --tilt --alignment --bonds --noise --seed"
    ),
    "simulate-array": (
        "--output/-o --overwrite --scene --backdrop --rows --columns --height --width --slant --roll --jitter "
        "--flicker --seed"
    ),
    "train": ("DATASET --output/-o --json --overwrite --start --model --steps --simulated --seed --device"),
    "train-ensemble": (
        "INPUT --output/-o --device --json --overwrite --preset --array --grid --pitch --focal-length --sensor-width "
        "--zero-shift-depth --order --parallax --lens-pixels --depths --photons --seed --dark-level --gain "
        "--keep-backdrop --otsu --targets --masks --plane-pixels --epochs --batch --rate --trials"
    ),
    "evaluate": (
        "TARGET --json --plot --overwrite --method --model --device --threshold --depth-rule "
        "--check/--no-check --align/--no-align "
        "--level/--no-level --clean/--no-clean --binning --z-binning"
    ),
    "pretrain": ("--output/-o --scene-folder --overwrite --scenes --steps --model --single-images --seed --device"),
    "pretrain-sections": "--output/-o --overwrite --sections --webs --steps --seed --device",
    "dataset add": (
        "DATASET INPUT --mask --observer --slice --suggest --preset --channel --time --position --time-as-z "
        "--pixel-size --z-step --flip-z/--no-flip-z --sample-index --immersion-index"
    ),
    "dataset info": ("DATASET --json"),
    "dataset agreement": ("DATASET --json --plot --overwrite"),
    "dataset merge": ("DATASET OTHER"),
    "dataset export": ("DATASET --output/-o"),
    "preset save": (
        "NAME --overwrite --pixel-size --z-step --flip-z/--no-flip-z --sample-index --immersion-index --array --grid "
        "--pitch --focal-length --sensor-width --zero-shift-depth --order --parallax --lens-pixels"
    ),
    "preset list": (""),
    "preset remove": ("NAME"),
}
NETWORK_LAYERS = (
    "activation.0 activation.2 activation.4 features.down.0.0.filters features.down.0.2 features.down.0.4 "
    "features.down.1.0 features.down.1.2 features.down.2.0 features.down.2.2 features.enlarge.0.spread "
    "features.enlarge.1.spread features.head features.up.0.0 features.up.0.2 features.up.1.0 output.0 output.2 "
    "output.4"
)
OTHER_TENSORS = (
    "graph refiner.blind.in.bias refiner.blind.in.weight refiner.blind.mix.bias refiner.blind.mix.weight "
    "refiner.blind.out.bias refiner.blind.out.weight refiner.sighted.again.bias refiner.sighted.again.weight "
    "refiner.sighted.in.bias refiner.sighted.in.weight refiner.sighted.mix.bias refiner.sighted.mix.weight "
    "refiner.sighted.out.bias refiner.sighted.out.weight refiner.sighted.slice.bias refiner.sighted.slice.weight"
)


def list_parameters(command, command_words=()):
    """Yield each command's full name with its argument metavars and flags."""
    if hasattr(command, "commands"):
        for name, subcommand in command.commands.items():
            yield from list_parameters(subcommand, (*command_words, name))
        return
    spellings = [
        parameter.metavar
        if parameter.param_type_name == "argument"
        else "/".join(parameter.opts + parameter.secondary_opts)
        for parameter in command.params
    ]
    yield " ".join(command_words), " ".join(spellings)


def test_commands_and_flags_are_the_released_ones():
    assert dict(list_parameters(typer.main.get_group(app))) == COMMAND_PARAMETERS


def test_tensor_names_are_the_released_ones(tmp_path):
    expected_names = {f"{layer}.{suffix}" for layer in NETWORK_LAYERS.split() for suffix in ("weight", "bias")}
    assert set(Midn(COMPACT).state_dict()) == expected_names
    save_model(load_model(), tmp_path / "model.safetensors")
    with safetensors.safe_open(tmp_path / "model.safetensors", "np") as file:
        head_layers = ("projection", "hidden_1", "hidden_2", "output")
        head_names = [
            "pixel_gain",
            "pixel_bias",
            *(f"{name}.{part}" for name in head_layers for part in ("weight", "bias")),
        ]
        assert set(file.keys()) == {
            *expected_names,
            *OTHER_TENSORS.split(),
            *(f"point_head.{name}" for name in head_names),
        }
        assert set(file.metadata()) == {"fibercloud_format", "fibercloud_model"}


@pytest.fixture
def input_directory(tmp_path, monkeypatch):
    shutil.copytree(STORED_DIRECTORY / "dataset", tmp_path / "dataset")
    shutil.copy(STORED_DIRECTORY / "field.tif", tmp_path)
    shutil.copy(STORED_DIRECTORY / "truth.npz", tmp_path / "field.npz")
    monkeypatch.chdir(tmp_path)


@pytest.mark.usefixtures("input_directory")
@pytest.mark.parametrize(
    ("command", "expected_keys"),
    [
        ("info field.tif", "shape dtype spacing_um color notes choices"),
        ("evaluate field.tif", "points threshold s2 f precision recall depth_error density curve"),
        ("evaluate dataset", "items threshold tolerant_f strict_f mae mae_of_nothing s2 curve damaged"),
        ("dataset info dataset", "format items stacks observers marked_by_two_or_more settled damaged"),
        ("dataset agreement dataset", "tolerant_f kappa kurtosis_overlap not_independent items damaged"),
    ],
)
def test_json_output_has_the_released_keys(command, expected_keys, cli):
    assert list(json.loads(cli(*command.split(), "--json"))) == expected_keys.split()


def test_training_summary_has_the_released_keys():
    assert TrainingResult(0.5, 0.75, 0.9, "", Path("model"), (), {}).to_summary() == {
        "f_before": 0.5,
        "f_after": 0.75,
        "f_between_observers": 0.9,
        "improved": True,
        "model": "model",
        "damaged": [],
    }


def test_ensemble_summary_has_the_released_keys():
    metadata = load_ensemble_metadata(STORED_DIRECTORY / "ensemble.safetensors")
    assert EnsembleTrainingResult(metadata, EnsembleHyperparameters((2,), 0.01, 16, 30), 0.5).to_summary() == {
        "view_size": [4, 6],
        "input_size": [2, 3],
        "binning": 2,
        "units": (2,),
        "members": 2,
        "otsu": "dark",
        "targets": "masks",
        "origin": "Untrained.",
        "rate": 0.01,
        "batch": 16,
        "epochs": 30,
        "training_iou": 0.5,
    }
