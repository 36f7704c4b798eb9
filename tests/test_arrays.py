"""Arrays of views, against the simulator's truth."""

import json
from contextlib import closing
from functools import cache

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from arrays import score_depth, score_outlines
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file
from scipy import ndimage

import napari_fibercloud as fc
from napari_fibercloud.core.jobs import Progress, run_job
from napari_fibercloud.core.settings import EnsembleTrainingSettings
from napari_fibercloud.lightfield.ensemble import build_dense_network
from napari_fibercloud.lightfield.light_field import LightField, sample_images
from napari_fibercloud.lightfield.photons import NoiseModel, count_photons
from napari_fibercloud.training.ensemble_training import train_ensemble

RIG_OPTIONS = {"pitch": 5, "focal_length": 20, "sensor_width": 22.7}
RIG_FLAGS = ("--pitch", 5, "--focal-length", 20, "--sensor-width", 22.7)


@cache
def simulate_view_array(**options):
    settings = {"rows": 5, "columns": 7, "height": 112, "width": 160, "seed": 1} | options
    grid, truth = fc.simulate_views(**settings)
    views = np.stack([grid.image(n) for n in range(grid.shape[0])])
    return views.reshape(settings["rows"], settings["columns"], *views.shape[1:]), truth


@pytest.fixture(scope="module")
def scene():
    return simulate_view_array()


@pytest.fixture(scope="module")
def array_cloud(scene):
    return fc.reconstruct(scene[0], **RIG_OPTIONS)


def assert_depth_accurate(cloud, truth, min_iou=0.9, max_error_mm=2.0):
    scores = score_depth(cloud.depth_map(), truth)
    assert scores["iou"] > min_iou, (scores, cloud.notes)
    assert scores["median_error_mm"] < max_error_mm, (scores, cloud.notes)
    assert scores["false_background"] < 0.01, (scores, cloud.notes)


def write_views(view_directory, views, name="view_{n}.png", skip=()):
    view_directory.mkdir()
    for n, (row, column) in enumerate(np.ndindex(views.shape[:2]), 1):
        if (row, column) not in skip:
            (view_directory / name.format(n=n, r=row, c=column, s=column - 3)).write_bytes(
                imagecodecs.png_encode(views[row, column].copy(), level=0)
            )
    return view_directory


def test_the_cloud_is_metric_and_colored(scene, array_cloud):
    views, truth = scene
    assert_depth_accurate(array_cloud, truth, min_iou=0.92, max_error_mm=1)
    _, rows, columns = array_cloud.zyx.T
    x, y, z = array_cloud.xyz.T
    np.testing.assert_allclose(x, (columns - 79.5) * 22.7 / 160 * z / 20, atol=1e-3)
    np.testing.assert_allclose(y, (rows - 55.5) * 22.7 / 160 * z / 20, atol=1e-3)
    assert np.abs(array_cloud.colors - views[2, 3, rows.astype(int), columns.astype(int)].astype(float)).mean() < 5


@pytest.mark.parametrize("backdrop", ["white", "textured"])
def test_slanted_objects_and_a_faulty_rig(backdrop):
    size = {"backdrop": backdrop, "rows": 7, "height": 176, "width": 256}
    (clean, truth), (faulty, _) = (
        simulate_view_array(**size),
        simulate_view_array(**size, roll=1, jitter=0.5, flicker=0.08),
    )
    assert_depth_accurate(fc.reconstruct(clean, **RIG_OPTIONS), truth)
    cloud = fc.reconstruct(faulty, **RIG_OPTIONS)
    assert_depth_accurate(cloud, truth, min_iou=0.87, max_error_mm=5)
    assert all(error_name in " ".join(cloud.notes) for error_name in ("roll", "position", "exposures"))
    diagnostic_fields = {diagnostic.code: diagnostic.fields for diagnostic in cloud.diagnostics}
    assert diagnostic_fields["view_errors_corrected"]["roll_std_deg"] == pytest.approx(3**-0.5, abs=0.1)  # uniform


LAYOUTS = {
    "row by row": lambda views: views,
    "serpentine": lambda views: np.stack([row[::-1] if n % 2 else row for n, row in enumerate(views)]),
    "right to left": lambda views: views[:, ::-1],
    "backward": lambda views: views[::-1, ::-1],
    "column by column": lambda views: views.swapaxes(0, 1),
    "gray": lambda views: views[..., 1],
    "one row": lambda views: views[2:3],
    "one column": lambda views: views[:, 3:4],
    "16 bits": lambda views: views.astype(np.uint16) * 200 + 1000,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_grid_and_parallax_direction_are_inferred(scene, layout):
    views = LAYOUTS[layout](scene[0])
    cloud = fc.reconstruct(views.reshape(-1, *views.shape[2:]), **RIG_OPTIONS)
    assert_depth_accurate(cloud, scene[1], min_iou=0.75 if "one" in layout else 0.9, max_error_mm=3)


@pytest.mark.parametrize("pitch", ["5x10", "10x5", "5"])
def test_unequal_pitches(pitch):
    views, truth = simulate_view_array(rows=9)
    assert_depth_accurate(fc.reconstruct(views[::2], **RIG_OPTIONS | {"pitch": pitch}), truth)


@pytest.mark.parametrize("name", ["view_{n}.png", "cam_r{r}_c{c}.png", "x{c}_y{r}.png", "v_{r}_{s}.png"])
def test_directory_may_lack_views_including_the_center_view(scene, name, tmp_path):
    view_directory = write_views(tmp_path / "views", scene[0], name, skip=[(0, 2), (2, 3), (3, 6)])
    cloud = fc.reconstruct(view_directory, **RIG_OPTIONS)
    assert "5 x 7 views" in cloud.notes[0]
    assert "3 missing. Near things move left with the column and up with the row." in cloud.notes[0]
    assert_depth_accurate(cloud, scene[1], min_iou=0.85)


@pytest.mark.parametrize("input_format", ["pages", "4D", "mosaic", "mosaic with its grid"])
def test_single_file_formats_give_the_same_cloud(scene, array_cloud, input_format, tmp_path):
    views = scene[0]
    mosaic = views.swapaxes(1, 2).reshape(5 * 112, 7 * 160, 3)
    pixels = {"pages": views.reshape(35, 112, 160, 3), "4D": views}.get(input_format, mosaic)
    tifffile.imwrite(tmp_path / "views.tif", pixels, photometric="rgb")
    cloud = fc.reconstruct(tmp_path / "views.tif", grid="5x7" if "grid" in input_format else None, **RIG_OPTIONS)
    np.testing.assert_allclose(cloud.xyz, array_cloud.xyz, atol=0.05)


@pytest.mark.parametrize("case", ["first missing", "last missing", "swapped grid", "dark frame", "run together"])
def test_irregular_view_directories(scene, tmp_path, case):
    skip = {"first missing": [(0, 0)], "last missing": [(4, 6)]}.get(case, ())
    view_directory = write_views(
        tmp_path / "views", scene[0], "{r:02}{c:02}.png" if case == "run together" else "{n}.png", skip
    )
    if case == "dark frame":
        (view_directory / "36.png").write_bytes(imagecodecs.png_encode(np.zeros_like(scene[0][0, 0])))
    assert_depth_accurate(
        fc.reconstruct(view_directory, grid="7x5" if case == "swapped grid" else None, **RIG_OPTIONS),
        scene[1],
        min_iou=0.88,
    )


def test_inconsistent_grid_is_rejected(scene):
    with pytest.raises(fc.FibercloudError, match="look like rows of 6, not a grid of 3 x 8"):
        fc.reconstruct(scene[0][:4, :6].reshape(24, 112, 160, 3), grid="3x8")


def test_three_gray_columns_are_not_colors_and_three_channels_are(scene, tmp_path):
    tifffile.imwrite(tmp_path / "gray.tif", scene[0][:, 2:5, ..., 1], photometric="rgb", planarconfig="separate")
    tifffile.imwrite(tmp_path / "channels.tif", np.moveaxis(scene[0].reshape(35, 112, 160, 3), -1, 1), imagej=True)
    gray, channels = (fc.read_views(tmp_path / f"{name}.tif") for name in ("gray", "channels"))
    assert [(gray.shape[0], gray.color), (channels.shape[0], channels.color)] == [(15, False), (35, True)]


@pytest.mark.parametrize("name", ["scan{r}_{c:03}.png", "img_{c:03}_c{r}.png", "C{r}-stack{c:04}.png", "mesh"])
def test_several_stacks_or_a_mesh_are_not_read_as_views(scene, tmp_path, run_rejected_command, name):
    source = tmp_path / "mesh.tif"
    if name == "mesh":
        tifffile.imwrite(source, (np.indices((600, 600)) % 25 < 8).any(axis=0).astype(np.uint8) * 200)
    else:
        source = write_views(tmp_path / "stacks", scene[0][:3], name)
    error_message = run_rejected_command("reconstruct", source, "-o", tmp_path / "cloud.ply")
    assert ("no z axis" if name == "mesh" else "more than one series") in error_message


def test_views_aligned_on_a_plane(scene):
    views, truth = simulate_view_array(backdrop="textured", rows=7, height=176, width=256)
    views = views.copy()
    for row, column in np.ndindex(7, 7):  # by 3 px a view, which is 376 mm
        views[row, column] = np.roll(views[row, column], (3 * (row - 3), 3 * (column - 3)), axis=(0, 1))
    for grid in (views, views[::-1, ::-1]):
        cloud = fc.reconstruct(grid, array=True)
        assert cloud.geometry.units == ("px", "px", "shift_px")
        assert np.nanmedian(np.abs(cloud.depth_map() - (5 * 20 * 256 / 22.7 / truth - 3))) < 0.03
    with pytest.raises(fc.FibercloudError, match="zero shift depth"):
        fc.reconstruct(views, **RIG_OPTIONS)
    assert_depth_accurate(
        fc.reconstruct(views, zero_shift_depth=5 * 20 * 256 / 22.7 / 3, **RIG_OPTIONS), truth, min_iou=0.8
    )


@cache
def render_lens_mosaic(pitch, degrees, shaded, backdrop=0.0):
    """Two textured cards at 50 and 75 mm, behind lenses of 1 mm and 3.3 mm focal length."""
    rng, angle = np.random.default_rng(0), np.radians(degrees)
    y, x = np.indices((1000, 1500), dtype=np.float32)
    lens_coordinates = (
        np.stack([np.cos(angle) * y - np.sin(angle) * x + 7, np.sin(angle) * y + np.cos(angle) * x + 3]) / pitch
    )
    lens, lens_offset = np.rint(lens_coordinates), lens_coordinates - np.rint(lens_coordinates)
    image = np.full(y.shape, backdrop)
    for depth, center_x in ((75, 38), (50, 15)):
        object_position = lens - lens_offset * depth / 3.3
        texture = np.clip(0.6 + 4 * ndimage.gaussian_filter(rng.normal(size=(400, 400)), 5), 0.2, 1)
        card = np.hypot(object_position[0] - 17, object_position[1] - center_x) < 8
        image[card] = ndimage.map_coordinates(texture, object_position[:, card] * 5, order=1)
    vignetting = np.clip(1.3 - 2.5 * np.hypot(*lens_offset), 0, 1) if shaded else 1
    return (ndimage.gaussian_filter(image * vignetting, 0.7) * 230 + 8 + rng.normal(0, 1.5, y.shape)).astype(np.uint8)


@pytest.mark.parametrize(("pitch", "degrees", "shaded"), [(28.6, 1.2, False), (27.3, -0.7, True)])
def test_a_lens_array_is_found_and_measured(pitch, degrees, shaded):
    grid = fc.read_views(render_lens_mosaic(pitch, degrees, shaded, 0.06 * shaded), pitch=1, focal_length=3.3)
    np.testing.assert_allclose(grid.lattice.pitch_px, pitch, atol=0.08)
    assert grid.lattice.rotation_deg == pytest.approx(degrees, abs=0.2)
    x, _, z = fc.reconstruct(grid).xyz.T
    assert [np.median(z[x < 0]), np.median(z[x > 0])] == pytest.approx([50, 75], rel=0.06)
    assert np.ptp(np.quantile(x[x > 0], [0.001, 0.999])) == pytest.approx(16, abs=3)


def test_lenses_without_visible_borders_require_their_pitch():
    mosaic = render_lens_mosaic(27.3, 0, shaded=True)
    with pytest.raises(fc.FibercloudError, match="give the lens pitch"):
        fc.read_views(mosaic)
    np.testing.assert_allclose(fc.read_views(mosaic, lens_pixels=27.3).lattice.pitch_px, 27.3, atol=0.01)


@given(st.floats(-6, 6), st.integers(0, 99))
def test_refocusing_is_exact_on_a_ramp_and_never_darkens_the_border(disparity, seed):
    parallax = np.vstack([[0, 0], np.random.default_rng(seed).uniform(-2, 2, (6, 2))])
    y, x = np.indices((30, 40))
    ramps = np.stack([2 * (y - disparity * py) + 3 * (x - disparity * px) for py, px in parallax])[:, None]
    field = LightField(np.float32(np.concatenate([ramps, np.ones_like(ramps)], axis=1)), parallax, NoiseModel(0, 1))
    ramp, flat = field.refocus_at(disparity)
    np.testing.assert_allclose(ramp[13:-13, 13:-13], (2 * y + 3 * x)[13:-13, 13:-13], atol=0.02)
    np.testing.assert_allclose(flat, 1, atol=1e-5)


def test_bilinear_sampling_matches_scipy():
    rng = np.random.default_rng(0)
    images, positions = rng.random((2, 5, 7), np.float32), np.float32(rng.uniform(-2, 9, (2, 20, 30)))
    expected = [ndimage.map_coordinates(image, positions, order=1, mode="nearest") for image in images]
    np.testing.assert_allclose(sample_images(images, *positions), expected, atol=1e-6)


def test_tensor_and_array_paths_agree(monkeypatch):
    """Run the GPU code path on CPU tensors, and the CPU's in several stripes and threads."""
    views, _ = simulate_view_array(height=80, width=112, roll=1, flicker=0.08)
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.setattr("napari_fibercloud.lightfield.light_field.STRIPE_PIXEL_COUNT", 4000)
    expected, expected_plane = fc.reconstruct(views, array=True).depth_map(), fc.refocus(views).plane(4.3)
    monkeypatch.setattr("napari_fibercloud.workflows.refocus.resolve_device", lambda _: "cpu:0")
    refocuser = fc.refocus(views)
    assert isinstance(refocuser.statistics.light_field.views, torch.Tensor)
    np.testing.assert_allclose(refocuser.plane(4.3), expected_plane, atol=0.5)
    depth_map = fc.reconstruct(views, array=True).depth_map()
    assert np.isclose(depth_map, expected, atol=0.01, equal_nan=True).mean() > 0.99


def test_photons_are_poisson_and_seeded(scene):
    view = np.repeat([1.0, 3.0], 50_000)
    counts = count_photons(view, 4e5, np.random.default_rng(0)).reshape(2, -1)
    np.testing.assert_allclose([counts.mean(axis=1), counts.var(axis=1)], [[2, 6], [2, 6]], rtol=0.03)
    first, repeated, reseeded = (
        fc.refocus(scene[0], photons=3e4, seed=seed, depths="3:1").plane(4) for seed in (1, 1, 2)
    )
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, reseeded)
    assert first.sum() == pytest.approx(3e4, rel=0.05)


@pytest.mark.parametrize("input_format", ["simulated", "counts", "camera", "undeclared camera"])
def test_depth_is_accurate_at_low_photon_counts(input_format):
    views, truth = simulate_view_array(rows=9, columns=9, height=176, width=256, slant=0)
    rng = np.random.default_rng(0)
    counts = rng.poisson(views / 60).astype(np.uint8)
    camera = (counts * 12.0 + rng.normal(100, 4, counts.shape)).astype(np.uint16)
    source, options = {
        "simulated": (views, {"photons": 8e4}),
        "counts": (counts, {}),
        "undeclared camera": (camera, {}),
    }.get(input_format, (camera, {"dark_level": 100, "gain": 12}))
    scores = score_depth(fc.reconstruct(source, **RIG_OPTIONS, **options).depth_map(), truth)
    assert scores["iou"] > 0.75
    assert scores["median_error_mm"] < 3
    assert scores["false_background"] < 0.02


def test_empty_scene_gives_no_points(scene):
    noise = np.random.default_rng(0).normal(30, 3, (5, 5, 64, 80))
    for views in (noise, np.zeros_like(noise)):
        assert len(fc.reconstruct(views, **RIG_OPTIONS)) == 0
    assert len(fc.reconstruct(scene[0], depths="120:180", **RIG_OPTIONS)) < 0.05 * np.isfinite(scene[1]).sum()
    with pytest.raises(fc.FibercloudError, match="Nothing moves between the 9 views"):
        fc.reconstruct(np.stack([scene[0][2, 3]] * 9), **RIG_OPTIONS)


def test_otsu_has_a_polarity(scene):
    bright, dark = (
        fc.refocus(scene[0], otsu=side, **RIG_OPTIONS).refocused().any(axis=-1) for side in ("bright", "dark")
    )
    assert np.array_equal(bright, ~dark)
    assert bright[:, np.isfinite(scene[1])].mean() > 0.6 > 0.1 > bright[:, np.isnan(scene[1])].mean()


def test_midn_finds_fibers_on_refocused_planes():
    views, truth = simulate_view_array(scene="fibers", rows=7, height=176, width=256)
    scores = score_outlines(fc.reconstruct(views, method="midn", **RIG_OPTIONS), truth)
    assert scores["precision"] > 0.75
    assert scores["recall"] > 0.6


@pytest.mark.parametrize("suffix", ["ply", "csv", "vtu"])
def test_clouds_keep_millimeters_and_colors(array_cloud, suffix, tmp_path):
    fc.save(array_cloud, tmp_path / f"cloud.{suffix}")
    loaded_cloud = fc.load(tmp_path / f"cloud.{suffix}")
    assert loaded_cloud.geometry.units == ("mm", "mm", "mm")
    np.testing.assert_allclose(loaded_cloud.xyz, array_cloud.xyz, atol=1e-3)
    np.testing.assert_array_equal(loaded_cloud.colors, array_cloud.colors)


def test_the_command_writes_every_result(scene, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    views, truth = scene
    view_directory = write_views(tmp_path / "views", views)
    cli("preset", "save", "gantry", "--grid", "5x7", *RIG_FLAGS)
    results = [
        part for name in ("depth-map", "all-in-focus", "refocused", "focused") for part in (f"--{name}", f"{name}.tif")
    ]
    cli("reconstruct", view_directory, "-o", "cloud.csv", "--preset", "gantry", "--depths", "220:520", *results)
    cli("preset", "remove", "gantry")
    assert (tmp_path / "cloud.csv").read_text().startswith("x_mm,y_mm,z_mm,confidence,red,green,blue\n")
    assert score_depth(tifffile.imread("depth-map.tif"), truth)["iou"] > 0.88
    assert np.abs(tifffile.imread("all-in-focus.tif") - views[2, 3].astype(float)).mean() < 2
    with tifffile.TiffFile("focused.tif") as file:
        depths = np.array([float(label.split()[0]) for label in file.imagej_metadata["Labels"]])
        focused = file.asarray()
    np.testing.assert_allclose(1 / depths, np.linspace(1 / 220, 1 / 520, len(depths)), rtol=1e-4)
    kept = focused.any(axis=-1)
    np.testing.assert_array_equal(focused[kept], tifffile.imread("refocused.tif")[kept])
    assert np.mean(np.abs(depths[:, None, None] / truth - 1)[kept] < 0.1) > 0.97


@pytest.mark.parametrize(
    ("flags", "expected_fragments"),
    [
        (("--grid", "6x6"), ("35 views", "6 x 6", "36")),
        (("--grid", "five"), ("ROWSxCOLS",)),
        ((*RIG_FLAGS, "--depths", "470:250"), ("470:250",)),
        ((*RIG_FLAGS, "--depths", "2:300"), ("352 px", "160 px", "overlap")),
        (("--depths", "250:470"), ("px of shift", "250:470")),
        (("--pitch", 5), ("focal length", "sensor width")),
        ((*RIG_FLAGS, "--z-step", 2), ("z step", "z-stacks")),
        ((*RIG_FLAGS, "--method", "ensemble"), ("needs a model",)),
        (("--photons", 0), ("photons",)),
    ],
)
def test_error_messages_name_the_values(scene, run_rejected_command, tmp_path, flags, expected_fragments):
    error_message = run_rejected_command(
        "reconstruct", write_views(tmp_path / "views", scene[0]), "-o", tmp_path / "cloud.ply", *flags
    )
    assert all(fragment in error_message for fragment in expected_fragments), error_message


def test_views_of_mixed_size_are_rejected(scene, run_rejected_command, tmp_path):
    view_directory = write_views(tmp_path / "views", scene[0])
    (view_directory / "view_7.png").write_bytes(imagecodecs.png_encode(scene[0][0, 0, :100].copy()))
    error_message = run_rejected_command("reconstruct", view_directory, "-o", tmp_path / "cloud.ply", "--grid", "5x7")
    assert all(word in error_message for word in ("view_7.png", "100 x 160", "112 x 160"))


def test_dense_network_has_the_published_parameter_count():
    with torch.device("meta"):
        assert sum(parameter.numel() for parameter in build_dense_network(70_374).parameters()) == 112_392_834


@pytest.fixture
def narrow_hidden_layers(monkeypatch):
    monkeypatch.setattr("napari_fibercloud.training.ensemble_training.HIDDEN_UNITS", (48, 96, 64))


def test_ensemble_fits_its_scene_and_rejects_another_view_size(
    scene, cli, run_rejected_command, tmp_path, narrow_hidden_layers
):
    views, model = write_views(tmp_path / "views", scene[0]), tmp_path / "six.safetensors"
    training_flags = ("--plane-pixels", 4480, "--epochs", 120, "--rate", 0.002, "--otsu", "bright", "--json")
    summary = json.loads(cli("train-ensemble", views, "-o", model, *RIG_FLAGS, *training_flags))
    assert (summary["members"], summary["targets"], summary["input_size"]) == (6, "agreement", [56, 80])
    cloud = fc.reconstruct(views, model=model, **RIG_OPTIONS)
    assert "targets from agreement" in cloud.provenance["model"]
    assert score_depth(cloud.depth_map(), scene[1])["median_error_mm"] < 30  # two planes; any one depth misses by 60
    smaller = write_views(tmp_path / "smaller", scene[0][:, :, :96])
    error_message = run_rejected_command(
        "reconstruct", smaller, "-o", tmp_path / "cloud.ply", "--model", model, *RIG_FLAGS
    )
    assert all(size in error_message for size in ("112 x 160", "96 x 160"))


@pytest.mark.parametrize("targets", ["masks", "simulation"])
def test_the_ensemble_records_its_targets(scene, tmp_path, narrow_hidden_layers, targets):
    views, options = scene[0][:, :, 20:84, 40:120], {"targets": targets, "epochs": 2, "plane_pixels": 400}
    if targets == "masks":
        tifffile.imwrite(tmp_path / "masks.tif", fc.refocus(views).gray_planes() > 100)
        options |= {"masks": tmp_path / "masks.tif", "trials": 4}
    summary = fc.train_ensemble(views, tmp_path / "six.safetensors", **options)
    assert summary["targets"] == targets
    assert (summary["rate"] != 3e-4) == (targets == "masks")


def test_ensemble_resumes_after_its_last_completed_member(scene, tmp_path, narrow_hidden_layers):
    refocuser = fc.refocus(scene[0][:, :, 20:84, 40:120])
    settings = EnsembleTrainingSettings(epochs=2, batch=256, plane_pixels=400)
    run_job(train_ensemble(refocuser, settings, tmp_path / "expected"))
    with closing(train_ensemble(refocuser, settings, tmp_path / "resumed")) as job:
        next(event for event in job if event == Progress(5, 12))
    assert [event.done for event in train_ensemble(refocuser, settings, tmp_path / "resumed")][1:] == [*range(5, 13)]
    np.testing.assert_equal(load_file(tmp_path / "resumed"), load_file(tmp_path / "expected"))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["expected", "resumed"]


def test_real_lens_arrays(shared):
    for name, lenses, left, right in (
        ("footprint", (88, 73), (52.25, 57.75), (66.5, 73.5)),
        ("letters", (60, 80), (55, 80), (35, 50)),
    ):
        grid = fc.read_views(shared / "data" / "lens_array" / f"{name}.JPG", pitch=1, focal_length=3.3)
        x, _, z = fc.reconstruct(grid).xyz.T
        assert grid.lattice.lens_counts == lenses
        assert left[0] < np.median(z[x < 0]) < left[1]
        assert right[0] < np.median(z[x > 5]) < right[1]


def test_a_real_gantry(shared):
    cloud = fc.reconstruct(shared / "data" / "stanford_gantry")
    assert "17 x 17 views. Near things move right with the column and down with the row." in cloud.notes[0]
    wall, floor = np.nanmedian(cloud.depth_map()[:60]), np.nanmedian(cloud.depth_map()[-10:])
    assert (wall, floor) == pytest.approx((-1.2, 1.1), abs=0.2)
