"""A batch's output directory: stale results, concurrent batches, cancellation, and clusters without workers."""

import json
import os
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
import tifffile

import napari_fibercloud as fc
from napari_fibercloud.workflows import batch, batch_directory, executors, measure

FIELD_PATH = Path(__file__).parent / "stored" / "0.3.0" / "field.tif"
CALIBRATION = {"pixel_size": 1.0, "z_step": 5.0}


@pytest.fixture(autouse=True)
def skip_report_plots(monkeypatch):
    monkeypatch.setattr("napari_fibercloud.reporting.html.save_html", lambda _, path: path.touch())


@pytest.fixture
def field_path(tmp_path):
    (tmp_path / "lot").mkdir()
    tifffile.imwrite(tmp_path / "lot" / "field.tif", tifffile.imread(FIELD_PATH))
    return tmp_path / "lot" / "field.tif"


def run_batch(field_path, **options):
    *_, update = fc.batch_live(field_path, field_path.parents[1] / "out", **CALIBRATION, **options)
    return update.result


def list_output_names(tmp_path):
    return sorted(path.name for path in (tmp_path / "out").rglob("*") if path.name != batch_directory.LOCK_FILE_NAME)


def test_resume_depends_on_content_not_on_size_or_time(field_path, tmp_path, in_process_workers):
    run_batch(field_path)
    (summary_path,) = tmp_path.rglob("summary.json")
    assert json.loads(summary_path.read_text())["fiber_length_um"] > 0
    os.utime(field_path, (0, 0))
    assert run_batch(field_path).reused_count == 1
    size = field_path.stat().st_size
    tifffile.imwrite(field_path, np.full_like(tifffile.imread(field_path), 100))
    os.utime(field_path, (0, 0))
    assert (field_path.stat().st_size, run_batch(field_path).reused_count) == (size, 0)
    assert not json.loads(summary_path.read_text())["fiber_length_um"]


def test_other_inputs_with_other_settings_are_rejected(field_path, in_process_workers):
    run_batch(field_path)
    with pytest.raises(fc.FibercloudError, match="other settings"):
        run_batch(Path(shutil.copy(field_path, field_path.with_name("other.tif"))), density=1)


def test_second_batch_is_rejected_until_the_first_ends(field_path, tmp_path, monkeypatch, in_process_workers):
    monkeypatch.setattr(batch_directory, "LOCK_TIMEOUT_SECONDS", 0)
    first_batch = fc.batch_live(field_path, tmp_path / "out", **CALIBRATION)
    next(first_batch)
    with pytest.raises(fc.FibercloudError, match="Another batch is writing"):
        run_batch(field_path, overwrite=True)
    first_batch.close()
    assert run_batch(field_path).failures == {}


@pytest.fixture
def cluster():
    from distributed import LocalCluster

    options = {"processes": False, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(n_workers=1, host="127.0.0.1", protocol="tcp", **options) as local_cluster:
        yield local_cluster


@pytest.mark.parametrize("stage", ["trace_fibers", "create_directory"])
def test_cancelled_cluster_task_writes_nothing(stage, cluster, field_path, tmp_path, monkeypatch):
    started, cancelled = threading.Event(), threading.Event()
    run_stage = getattr(measure, stage)

    def run_after_cancellation(*arguments):
        started.set()
        cancelled.wait(60)
        return run_stage(*arguments)

    monkeypatch.setattr(measure, stage, run_after_cancellation)
    updates = fc.batch_live(field_path, tmp_path / "out", cluster=cluster.scheduler_address, **CALIBRATION)
    next(update for update in updates if started.is_set())
    updates.close()
    cancelled.set()
    cluster.workers[0].executor.submit(int).result(60)  # the worker's only thread is free again
    assert list_output_names(tmp_path) == ["fields"]


@pytest.mark.parametrize("lost_part", ["workers", "scheduler"])
def test_batch_ends_when_the_cluster_is_lost(lost_part, cluster, field_path, tmp_path, monkeypatch):
    monkeypatch.setattr(executors, "NO_WORKER_TIMEOUT_SECONDS", 0.5)
    monkeypatch.setattr(executors, "SCHEDULER_TIMEOUT_SECONDS", 2)
    release = threading.Event()
    cluster.workers[0].executor.submit(release.wait, 60)  # occupies the only thread
    updates = fc.batch_live(field_path, tmp_path / "out", cluster=cluster.scheduler_address, **CALIBRATION)
    next(update for update in updates if cluster.scheduler.tasks)
    cluster.sync(cluster.workers[0].close, executor_wait=False)
    if lost_part == "scheduler":
        cluster.close()
    release.set()
    with pytest.raises(fc.FibercloudError, match="no workers" if lost_part == "workers" else "No dask scheduler"):
        list(updates)
    assert list_output_names(tmp_path) == ["fields"]


def test_worker_of_another_release_is_rejected(field_path, monkeypatch, in_process_workers):
    monkeypatch.setattr(batch, "RESULTS_VERSION", "0.0.0")
    assert "another release" in run_batch(field_path).failure_message
