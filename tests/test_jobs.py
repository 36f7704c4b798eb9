"""The job protocol, option parsing, export sequencing, and the public `*_live` updates."""

import numpy as np
import pytest

import napari_fibercloud as fc
from napari_fibercloud.core.jobs import JobEvent, Progress, run_job, scale_progress
from napari_fibercloud.options import parse_reconstruction_request
from napari_fibercloud.workflows.export import ExportRequest, ImageKind, export_reconstruction
from napari_fibercloud.workflows.updates import iter_result_updates


def count_to_four(log):
    try:
        for done in range(5):
            yield Progress(done, 4)
        yield JobEvent()
        return "result"
    finally:
        log.append("closed")


def test_scaled_job_maps_progress_and_returns_its_result():
    events = []
    assert run_job(scale_progress(count_to_four([]), 20, 60), events.append) == "result"
    assert events == [*(Progress(done, 100) for done in (20, 30, 40, 50, 60)), JobEvent()]


def test_event_handler_error_cancels_the_job():
    log = []
    job = count_to_four(log)
    with pytest.raises(ZeroDivisionError):
        run_job(job, lambda event: 1 / event.done)
    assert log == ["closed"]


def test_closing_the_updates_cancels_the_job():
    log = []
    job = count_to_four(log)
    updates = iter_result_updates(scale_progress(job, 0, 100))
    next(updates)
    updates.close()
    assert log == ["closed"]


def test_live_updates_add_up_to_the_cloud(slices, cloud):
    updates = list(fc.reconstruct_live(slices, pixel_size=1.0, z_step=5.0))
    done_counts = [update.done for update in updates]
    assert done_counts == sorted(done_counts)
    assert (done_counts[-1], {update.total for update in updates}) == (len(slices), {len(slices)})
    np.testing.assert_array_equal(np.concatenate([update.points.xyz for update in updates]), cloud.xyz)


def test_live_updates_of_views_add_up_to_the_cloud():
    views, _ = fc.simulate_views(rows=3, columns=3, height=48, width=48)
    updates, expected = list(fc.reconstruct_live(views)), fc.reconstruct(views)
    assert len(expected) > 0
    np.testing.assert_array_equal(np.concatenate([update.points.zyx for update in updates]), expected.zyx)
    assert (updates[-1].done, updates[-1].points.notes) == (100, expected.notes)


def test_only_the_last_measurement_update_has_the_result(cloud):
    *progress_updates, last_update = fc.measure_live(cloud)
    assert all(update.result is None for update in progress_updates)
    assert last_update.done == last_update.total
    assert last_update.result.summary["diameter_mean_um"] == pytest.approx(14, abs=3)


def test_parsing_leaves_the_options_unchanged():
    options = {"z_step": 2, "binning": 3, "photons": 100, "preset": "oil"}
    request = parse_reconstruction_request(options)
    assert options == {"z_step": 2, "binning": 3, "photons": 100, "preset": "oil"}
    assert (request.input.calibration.z_step, request.reconstruction.binning, request.refocus.photons) == (2, 3, 100)
    assert (request.input.preset, request.input.as_views) == ("oil", True)


@pytest.mark.parametrize(
    ("function", "option_name"),
    [
        (fc.read, "pitch"),
        (fc.read_views, "photons"),
        (fc.reconstruct, "density"),
        (fc.reconstruct_live, "as_views"),
        (fc.all_in_focus, "depths"),
        (fc.refocus, "binning"),
        (fc.measure, "stl"),
        (fc.save_preset, "channel"),
    ],
)
def test_option_of_another_function_is_rejected(function, option_name):
    with pytest.raises(fc.FibercloudError, match=f"no setting named {option_name}"):
        function("unopened.tif", **{option_name: 1})


def test_export_without_an_image_source_writes_only_the_depth_map(cloud, tmp_path):
    run_job(export_reconstruction(cloud, None, ExportRequest(image_paths={ImageKind.DEPTH_MAP: tmp_path / "a.tif"})))
    with pytest.raises(fc.FibercloudError, match="cannot be rendered"):
        run_job(export_reconstruction(cloud, None, ExportRequest(image_paths={ImageKind.FOCUSED: tmp_path / "b.tif"})))
    assert [path.name for path in tmp_path.iterdir()] == ["a.tif"]
