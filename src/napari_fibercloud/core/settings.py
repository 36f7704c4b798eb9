"""The default, bounds and help text of every setting, from which dock forms and command-line flags are built."""

import math
import re
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator

from .errors import FibercloudError
from .units import parse_length_um

MIN_CANDIDATE_CONFIDENCE = 0.1  # candidates with a lower confidence are discarded
MIN_SIMULATED_VIEW_PX, MAX_SIMULATED_VIEW_PX = 32, 1024  # bounds of a simulated view's height and width
FLUID_PROPERTIES = {"air": (1.81e-5, 1.204), "water": (1.002e-3, 998.2)}  # viscosity (Pa s) and density (kg/m³), 20 °C
GENERATED_WEB_FIELDS = ("thickness", "basis_weight", "diameter_scale", "webs", "seed")  # of `FlowSettings`
Device = Literal["auto", "cpu", "cuda", "mps"]


class Settings(BaseModel):
    """Base class of frozen settings. A validation error is raised as a one-sentence `FibercloudError`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            first_error = error.errors()[0]
            name = str(first_error["loc"][0])
            if first_error["type"] == "extra_forbidden":
                raise FibercloudError(f"There is no setting named {name}.") from None
            reason = first_error["msg"].removeprefix("Value error, ").replace("Input should", "it must")
            raise FibercloudError(f"The {name.replace('_', ' ')} cannot be {first_error['input']}: {reason}.") from None

    @field_validator("*", mode="before")
    @classmethod
    def _replace_decimal_comma(cls, value: Any, info: ValidationInfo) -> Any:
        return value.replace(",", ".") if isinstance(value, str) and cls.is_float_field(str(info.field_name)) else value

    @classmethod
    def is_float_field(cls, field_name: str) -> bool:
        """Return whether the field `field_name` holds a real number."""
        return cls.model_fields[field_name].annotation in (float, float | None)

    def reject_non_default(self, *allowed_names: str, reason: str) -> None:
        """Raise `FibercloudError`, ending in `reason`, if a field outside `allowed_names` has a non-default value."""
        if changed_values := self.model_dump(exclude_defaults=True, exclude=set(allowed_names)):
            raise FibercloudError(
                f"The setting {next(iter(changed_values)).replace('_', ' ')} does not apply {reason}."
            )


class SelectionSettings(Settings):
    """Selects one stack from a file with several channels, time points or positions."""

    channel: int | None = Field(None, ge=0, description="Channel, counted from 0. Default: the first; RGB as gray.")
    time: int = Field(0, ge=0, description="Time point, counted from 0.")
    position: int = Field(0, ge=0, description="Stage position, tile or series, counted from 0.")
    time_as_z: bool = Field(False, description="Take the time points as slices, for a sweep saved as a time series.")


class CalibrationSettings(Settings):
    """Pixel size, z step and refractive indices. They override the file's metadata."""

    pixel_size: float | None = Field(
        None,
        ge=0.001,
        le=10_000,
        title="Pixel size (µm)",
        description="Pixel size in µm, or with a unit, as in 650nm. Default: the file's.",
    )
    z_step: float | None = Field(
        None,
        ge=0.001,
        le=100_000,
        title="Z step (µm)",
        description="Stage travel per slice in µm, or with a unit. Default: the file's.",
    )
    flip_z: bool = Field(False, description="Take the slices last to first.")
    sample_index: float | None = Field(
        None, ge=1, le=2.5, description="Refractive index of the mounting medium, to correct z. Default: no correction."
    )
    immersion_index: float = Field(1.0, ge=1, le=2.5, description="Refractive index in front of the objective.")

    _parse_lengths = field_validator("pixel_size", "z_step", mode="before")(parse_length_um)

    @property
    def refractive_index_ratio(self) -> float:
        """Focal shift in the sample per unit of stage travel, in the paraxial approximation."""
        return self.sample_index / self.immersion_index if self.sample_index else 1.0


class MicrometerSettings(Settings):
    """The known length of a line drawn along a stage micrometer."""

    length: float | None = Field(None, gt=0, title="Line's length (µm)", description="The true length of the line.")

    _parse_length = field_validator("length", mode="before")(parse_length_um)


def _parse_numbers(
    value: Any, separator: str, expected_format: str, allowed_counts: tuple[int, ...] = (2,)
) -> list[float]:
    """Parse a tuple, or text such as "9x9", into finite numbers whose count is in `allowed_counts`."""
    parts = value if isinstance(value, tuple | list) else re.split(separator, str(value))
    try:
        numbers = [float(part) for part in parts]
    except ValueError:
        numbers = []
    if len(numbers) not in allowed_counts or not all(map(math.isfinite, numbers)):
        raise ValueError(f"write it as {expected_format}")
    return numbers


DIMENSION_SEPARATOR = "[xX*\N{MULTIPLICATION SIGN}]"


class RigSettings(Settings):
    """The layout and optics of the camera array, moved camera or lens array that acquired the views."""

    array: bool = Field(False, description="The input is an array of views. Any other array setting implies this.")
    grid: str | None = Field(None, description="ROWSxCOLS of views or lenses. Default: from the names or the images.")
    pitch: str | None = Field(
        None, title="Pitch (mm)", description="MM between views, or ACROSSxDOWN. Default: depth in pixels of shift."
    )
    focal_length: float | None = Field(None, gt=0, le=1e5, title="Focal length (mm)", description="In mm.")
    sensor_width: float | None = Field(
        None, gt=0, le=1e4, title="Sensor width (mm)", description="Of one view, in mm. For a lens array: the pitch."
    )
    zero_shift_depth: float | None = Field(
        None, gt=0, title="Zero shift at (mm)", description="For views aligned on a plane: its depth in mm."
    )
    order: Literal["auto", "rows", "serpentine"] = Field("auto", description="How numbered views run over the grid.")
    parallax: Literal["auto", "against", "with"] = Field(
        "auto", description="Whether near things move against the column number, or with it."
    )
    lens_pixels: float | None = Field(
        None, ge=6, le=10_000, title="Lens pitch (px)", description="A mosaic's lens pitch. Default: from the image."
    )

    @field_validator("grid", mode="before")
    @classmethod
    def _validate_grid(cls, value: Any) -> str | None:
        if value is None:
            return None
        rows, columns = _parse_numbers(value, DIMENSION_SEPARATOR, "ROWSxCOLS, such as 9x9")
        if min(rows, columns) < 1 or rows % 1 or columns % 1 or not 2 <= rows * columns <= 1e6:
            raise ValueError("it must count whole rows and columns, of 2 to a million views")
        return f"{rows:.0f}x{columns:.0f}"

    @field_validator("pitch", mode="before")
    @classmethod
    def _validate_pitch(cls, value: Any) -> str | None:
        if value is None:
            return None
        pitches = _parse_numbers(value, DIMENSION_SEPARATOR, "MM or ACROSSxDOWN, such as 5 or 5x4", (1, 2))
        if min(pitches) <= 0:
            raise ValueError("it must be greater than 0")
        return "x".join(f"{pitch:.9g}" for pitch in pitches)

    @property
    def grid_shape(self) -> tuple[int, int]:
        """The (row count, column count) of `grid`, which must be set."""
        rows, columns = str(self.grid).split("x")
        return int(rows), int(columns)

    @property
    def pitches_mm(self) -> list[float]:
        """The values of `pitch`: empty, [pitch], or [across, down]."""
        return [float(pitch) for pitch in self.pitch.split("x")] if self.pitch else []


class RefocusSettings(Settings):
    """Depth range, photon counting and masking for refocusing an array of views."""

    depths: str | None = Field(
        None, description="NEAR:FAR in mm, or in pixels of shift without the rig's optics. Default: from the views."
    )
    photons: float | None = Field(None, ge=1, le=1e12, description="Simulate counting this many photons per view.")
    seed: int = Field(0, ge=0, description="Seed of the simulated photons.")
    dark_level: float = Field(0, ge=-1e9, le=1e9, description="The camera's value with no light, which is subtracted.")
    gain: float | None = Field(
        None, ge=1e-9, le=1e9, description="The camera's counts per photon. Default: from the noise."
    )
    keep_backdrop: bool = Field(False, description="Look for depth also on a featureless background.")
    otsu: Literal["off", "bright", "dark"] = Field(
        "off", description="Keep only what is brighter, or darker, than Otsu's threshold of the refocused stack."
    )

    @field_validator("depths", mode="before")
    @classmethod
    def _validate_depths(cls, value: Any) -> str | None:
        return (
            None if value is None else "{:.9g}:{:.9g}".format(*_parse_numbers(value, ":", "NEAR:FAR, such as 250:470"))
        )

    @property
    def depth_range(self) -> tuple[float, ...]:
        """The (near, far) values of `depths`, or an empty tuple if the range is to be estimated."""
        return tuple(map(float, self.depths.split(":"))) if self.depths else ()


class ReconstructionSettings(Settings):
    """Method, model and corrections for reconstructing a cloud from a stack or an array of views."""

    method: Literal["auto", "midn", "surface", "ensemble"] = Field(
        "auto",
        description="midn finds fiber edges; surface gives dense depth on opaque, textured samples; ensemble applies "
        "a model trained on views. auto is midn for a stack, and surface for views.",
    )
    model: Path | None = Field(None, description="A .safetensors model. Default: the shipped one.")
    device: Device = Field("auto", description="The compute device.")
    threshold: float | None = Field(
        None, ge=MIN_CANDIDATE_CONFIDENCE, le=1, description="Minimum confidence of a point. Default: the model's."
    )
    depth_rule: Literal["profile", "power"] = Field(
        "profile", description="profile takes the peak of the network's output; power is the paper's rule."
    )
    check: bool = Field(
        True, description="Leave out blank or repeated slices, field stops and padding, where there are any."
    )
    align: bool = Field(True, description="Correct drift, jitter and changing magnification, where there is any.")
    level: bool = Field(True, description="Correct lamp flicker, where there is any.")
    clean: bool = Field(True, description="Remove dust, hot pixels and burnt-in marks, where there are any.")
    binning: int | None = Field(None, ge=1, le=32, description="Pixels per side to average. Default: from the images.")
    z_binning: int | None = Field(None, ge=1, le=256, description="Slices to average. Default: from the images.")


MIN_DENSITY, MAX_DENSITY = 0.01, 25  # g/cm³
MAX_POPULATION_COUNT = 4


class MeasurementSettings(Settings):
    """Parameters for computing the measured quantities from traced fibers."""

    machine_direction: float | None = Field(
        None, ge=-180, le=180, title="Machine direction (°)", description="In degrees from x (right) toward y (down)."
    )
    density: float | None = Field(
        None,
        ge=MIN_DENSITY,
        le=MAX_DENSITY,
        title="Density (g/cm³)",
        description="Of the fibers' material in g/cm³, for basis weight.",
    )
    population_densities: str | None = Field(
        None,
        title="Blend densities (g/cm³)",
        description="For a blend: the density of each diameter population, thinnest first, such as 0.91:1.38.",
    )
    imaging: Literal["auto", "widefield", "sectioned"] = Field(
        "auto", description="sectioned is a confocal, light-sheet or CT volume. Default: from the images."
    )
    objective: Literal["auto", "first", "last"] = Field(
        "auto", title="Objective faces", description="The slice nearest the objective. Default: from what hides what."
    )
    region: str | None = Field(
        None, description="LEFT:RIGHT:TOP:BOTTOM in pixels, or in a CSV cloud's own unit. Default: the whole field."
    )
    cross_section: Literal["auto", "round", "ribbon"] = Field(
        "auto", title="Cross-section", description="The shape of the fibers. Default: from the images, for each fiber."
    )
    aspect_ratio: float | None = Field(
        None,
        ge=1,
        le=100,
        title="Aspect ratio",
        description="Width over thickness of flat-lying ribbons, if known. Default: from the images.",
    )

    @field_validator("population_densities", mode="before")
    @classmethod
    def _validate_population_densities(cls, value: Any, info: ValidationInfo) -> str | None:
        if value is None:
            return None
        expected_format = f"2 to {MAX_POPULATION_COUNT} densities in g/cm³, such as 0.91:1.38"
        densities = _parse_numbers(value, ":", expected_format, tuple(range(2, MAX_POPULATION_COUNT + 1)))
        if not MIN_DENSITY <= min(densities) <= max(densities) <= MAX_DENSITY:
            raise ValueError(f"each density must be from {MIN_DENSITY} to {MAX_DENSITY} g/cm³")
        if info.data.get("density") is not None:
            raise ValueError("a single density is given too")
        return ":".join(f"{density:.9g}" for density in densities)

    def parse_densities(self) -> list[float]:
        """Return one density in g/cm³ per population, or one for all, or none."""
        if self.population_densities:
            return [float(density) for density in self.population_densities.split(":")]
        return [self.density] if self.density else []

    @field_validator("aspect_ratio")
    @classmethod
    def _validate_aspect_ratio(cls, value: float | None, info: ValidationInfo) -> float | None:
        if value not in (None, 1) and info.data.get("cross_section") == "round":
            raise ValueError("the cross section is round")
        return value

    @field_validator("region", mode="before")
    @classmethod
    def _validate_region(cls, value: Any) -> str | None:
        if value is None:
            return None
        left, right, top, bottom = bounds = _parse_numbers(
            value, ":", "LEFT:RIGHT:TOP:BOTTOM, such as 0:200:50:150", (4,)
        )
        if left >= right or top >= bottom:
            raise ValueError("left must be less than right, and top less than bottom")
        return ":".join(f"{bound:.9g}" for bound in bounds)


class SolidExportSettings(Settings):
    """Export of the web as a surface mesh or label volume, for flow simulation."""

    stl: bool = Field(False, title="STL surface", description="Also write web.stl, a watertight surface in µm.")
    labels: bool = Field(False, title="Label volume", description="Also write labels.tif, each fiber by its number.")
    voxel: float | None = Field(
        None, ge=0.001, title="Voxel (µm)", description="Voxel size of both in µm. Default: from the diameters."
    )


class FlowSettings(Settings):
    """The fluid, the solver and the generated web, for permeability, porometry and filtration efficiency."""

    segmented: bool = Field(False, description="The input is a volume in which nonzero is solid, such as a CT.")
    face_velocity: float = Field(
        5.33, ge=1e-6, le=10_000, title="Face velocity (cm/s)", description="In cm/s, for pressure drop and efficiency."
    )
    fluid: Literal["air", "water"] = Field("air", description="The fluid, at 20 °C.")
    viscosity: float | None = Field(
        None, ge=0.001, le=1e6, title="Viscosity (mPa s)", description="In mPa s. Default: the fluid's."
    )
    test_pressure: float = Field(
        100.0, ge=0.01, le=1e6, title="Test pressure (Pa)", description="In Pa, for the air permeability of ISO 9237."
    )
    surface_tension: float = Field(
        16.0, ge=1, le=1000, title="Surface tension (mN/m)", description="Of a fully wetting test liquid, in mN/m."
    )
    particle_density: float = Field(
        1.0, ge=0.01, le=25, title="Particle density (g/cm³)", description="Of the captured particles, in g/cm³."
    )
    in_plane: bool = Field(False, title="Also along x and y", description="Also solve for the flow along x and y.")
    voxel: float | None = Field(
        None, ge=0.001, title="Voxel (µm)", description="Voxel size in µm. Default: from the diameters."
    )
    tolerance: float = Field(
        0.005, ge=1e-5, le=0.05, description="The solver's relative tolerance on the permeability."
    )
    thickness: float | None = Field(
        None, gt=0, le=1e6, title="Thickness (µm)", description="Generate the whole web, with this thickness in µm."
    )
    basis_weight: float | None = Field(
        None, gt=0, le=1e5, title="Basis weight (g/m²)", description="Or with this many g/m². It needs the density."
    )
    diameter_scale: float = Field(
        1.0, ge=0.05, le=20, title="Diameter scale", description="Generate it with fibers this many times as wide."
    )
    webs: int = Field(4, ge=2, le=100, title="Generated webs", description="Number of generated webs.")
    seed: int = Field(0, ge=0, description="Seed of the generated webs.")

    _parse_lengths = field_validator("voxel", "thickness", mode="before")(parse_length_um)

    @field_validator("basis_weight")
    @classmethod
    def _validate_basis_weight(cls, value: float | None, info: ValidationInfo) -> float | None:
        if value and info.data.get("thickness"):
            raise ValueError("the thickness is set too, and the measured solidity fixes one from the other")
        return value

    @property
    def needs_generated_web(self) -> bool:
        """Whether a thickness, a basis weight or other diameters are requested."""
        return bool(self.thickness or self.basis_weight) or self.diameter_scale != 1

    @property
    def face_velocity_m_per_s(self) -> float:
        """`face_velocity` in SI units."""
        return self.face_velocity / 100

    @property
    def viscosity_pa_s(self) -> float:
        """`viscosity`, or else that of `fluid`, in SI units."""
        return self.viscosity / 1e3 if self.viscosity else FLUID_PROPERTIES[self.fluid][0]

    def validate_density(self, density: float | None) -> None:
        """Raise `FibercloudError` if `basis_weight` is set without the fibers' `density`."""
        if self.basis_weight and not density:
            raise FibercloudError("A basis weight gives a thickness only with the fibers' density; set that too.")

    def describe_condition(self) -> str:
        """Return the fluid and its velocity, such as "air at 5.33 cm/s"."""
        return f"{self.fluid}{f' of {self.viscosity:g} mPa s' if self.viscosity else ''} at {self.face_velocity:g} cm/s"


class ReportSettings(Settings):
    """The limits that a result must meet, and the optional formats of its report."""

    limits: Path | None = Field(
        None, title="Limits file", description="A TOML file with the min, the max or both of each checked quantity."
    )
    pdf: bool = Field(False, title="PDF report", description="Also write report.pdf.")
    svg: bool = Field(False, title="SVG plots", description="Also write each plot as plot_NAME.svg.")


class BatchSettings(Settings):
    """What a batch takes as a field, and the local processes or dask cluster that run it."""

    single_images: bool = Field(
        False, title="Single images", description="Take each 2D image as a field of its own, not as a slice."
    )
    flow: bool = Field(
        False, title="Compute the flow", description="Also compute each field's flow. Any flow setting implies this."
    )
    workers: int | None = Field(None, ge=1, le=256, description="Local processes. Default: one per core, at most 4.")
    cluster: str | None = Field(None, description="A dask scheduler's address. Its workers must see the same files.")


class SimulationSettings(Settings):
    """The web and optics of a simulated stack."""

    imaging: Literal["brightfield", "oil", "reflected", "fluorescence", "confocal", "ct", "sem"] = Field(
        "brightfield", description="How the web is seen; oil is brightfield of mounted fibers, and sem is one image."
    )
    slices: int = Field(40, ge=3, le=400, description="Number of slices.")
    height: int = Field(256, ge=16, le=2048, description="Rows per slice.")
    width: int = Field(384, ge=16, le=2048, description="Columns per slice.")
    pixel_size: float = Field(1.0, ge=0.05, le=20, description="Pixel size in µm.")
    z_step: float = Field(5.0, ge=0.05, le=200, description="Distance between slices in µm.")
    aperture: float = Field(0.3, ge=0.03, le=0.9, description="Numerical aperture of the objective.")
    diameter: float = Field(14.0, ge=0.1, le=1000, description="Mean fiber diameter in µm.")
    diameter_spread: float = Field(0.3, ge=0, le=0.9, description="Diameters lie within this fraction of the mean.")
    coverage: float = Field(0.55, ge=0, le=3, description="Projected fiber area over the field's area.")
    tilt: float = Field(7.0, ge=0, le=50, description="Spread of the fibers' out-of-plane angle in degrees.")
    alignment: float = Field(0.0, ge=0, le=100, description="Concentration of the fibers about x; 0 is isotropic.")
    bonds: int = Field(0, ge=0, le=50, description="Number of melted bond patches.")
    noise: float = Field(0.012, ge=0, le=0.5, description="Noise at full scale, as a fraction of it.")
    seed: int = Field(0, ge=0, description="The same seed gives the same stack.")


class ViewSimulationSettings(Settings):
    """A simulated camera array: a 20 mm lens on a sensor 22.7 mm wide, moved in steps of 5 mm."""

    scene: Literal["objects", "fibers"] = Field("objects", description="Three textured cut-outs, or crossing threads.")
    backdrop: Literal["black", "white", "textured"] = Field("black", description="What lies behind them.")
    rows: int = Field(9, ge=1, le=17, description="Rows of views.")
    columns: int = Field(9, ge=2, le=17, description="Columns of views.")
    height: int = Field(288, ge=MIN_SIMULATED_VIEW_PX, le=MAX_SIMULATED_VIEW_PX, description="Rows of pixels per view.")
    width: int = Field(
        416, ge=MIN_SIMULATED_VIEW_PX, le=MAX_SIMULATED_VIEW_PX, description="Columns of pixels per view."
    )
    slant: float = Field(25.0, ge=0, le=50, description="The objects lean by up to this many degrees.")
    roll: float = Field(0.0, ge=0, le=5, description="Degrees that the camera rolls, on the whole and view by view.")
    jitter: float = Field(0.0, ge=0, le=5, description="Spread of each view's error of position, in pixels.")
    flicker: float = Field(0.0, ge=0, le=0.3, description="Spread of the views' exposures, as a fraction.")
    seed: int = Field(0, ge=0, description="The same seed gives the same scene.")


class EnsembleTrainingSettings(Settings):
    """Targets and hyperparameters for training the six dense networks of Patel et al."""

    targets: Literal["agreement", "masks", "simulation"] = Field(
        "agreement", description="Where the focused-only targets come from: the default method, masks or simulation."
    )
    masks: Path | None = Field(None, description="A TIFF (plane, y, x) that marks what is in focus on each plane.")
    plane_pixels: int = Field(70_374, ge=64, le=300_000, description="Planes are binned to at most this many pixels.")
    epochs: int = Field(30, ge=1, le=10_000, description="Passes over the planes.")
    batch: int = Field(16, ge=1, le=256, description="Planes per step.")
    rate: float = Field(3e-4, gt=0, le=1, description="Adam's learning rate.")
    trials: int = Field(0, ge=0, le=500, description="Trials of a Bayesian search for widths, rate and batch.")


class TrainingSettings(Settings):
    """Initialization and hyperparameters for training a model on an annotated dataset."""

    start: Literal["fine-tune", "compact", "table1"] = Field(
        "fine-tune", description="Fine-tune the model, or train the compact or Table 1 network from scratch."
    )
    model: Path | None = Field(None, description="The initial and baseline model. Default: the shipped one.")
    steps: int | None = Field(None, ge=2, description="Training steps. Default: 1,000; from scratch, 17 epochs.")
    simulated: int = Field(64, ge=0, le=10_000, description="Simulated stacks to replay, against forgetting.")
    seed: int = Field(0, ge=0, description="Seed of the sampling order.")
    device: Device = Field("auto", description="The compute device.")


class SectionTrainingSettings(Settings):
    """Hyperparameters of the cross-section network; the defaults are those of the shipped one."""

    sections: int = Field(28_000, ge=2, le=1_000_000, description="Number of simulated cross-sections, 50 kB each.")
    webs: int = Field(650, ge=0, le=100_000, description="Number of simulated 3D webs from which sections are cut.")
    steps: int = Field(6800, ge=2, description="Training steps.")
    seed: int = Field(0, ge=0, description="Seed of the sections, the initial weights and the samples.")
    device: Device = Field("auto", description="The compute device.")


class PretrainingSettings(Settings):
    """Hyperparameters for training on simulated stacks."""

    scenes: int = Field(2400, ge=2, le=100_000, description="Number of simulated training stacks.")
    steps: int = Field(60_000, ge=2, description="Training steps.")
    model: Path | None = Field(None, description="A compact model to train further. Default: start from scratch.")
    single_images: bool = Field(False, description="Train the model for single images, not the one for stacks.")
    seed: int = Field(0, ge=0, description="Seed of the scenes, the initial weights and the sampling order.")
    device: Device = Field("auto", description="The compute device.")
