"""The shared training loop, on a least-squares problem with a known solution."""

from contextlib import closing
from itertools import count, repeat

import pytest
import torch

from napari_fibercloud.core.errors import FibercloudError
from napari_fibercloud.core.jobs import Progress, TrainingStep, run_job
from napari_fibercloud.training.loop import Checkpoint, Validation, run_training


def create_training_job(targets, step_count, **options):
    """Return a parameter, and the job that minimizes its squared distance from one of `targets` per step."""
    weight = torch.zeros(1, requires_grad=True)
    optimizer = torch.optim.SGD([weight], 0.1, momentum=0.5)

    def compute_loss(target, _step):
        return (weight - target).square().sum()

    return weight, run_training({"weight": weight}, optimizer, targets, compute_loss, step_count, **options)


def test_training_converges_to_the_minimum():
    weight, job = create_training_job(repeat(3.0), 50)
    assert [event for event in job if isinstance(event, Progress)] == [Progress(step, 50) for step in range(1, 51)]
    assert weight.item() == pytest.approx(3)


@pytest.mark.parametrize(("job_id", "first_step"), [("original", 5), ("changed", 1)])
def test_only_the_same_job_resumes_and_gives_the_uninterrupted_result(job_id, first_step, tmp_path):
    expected_weight, job = create_training_job(count(), 9)
    run_job(job)
    _, job = create_training_job(count(), 9, checkpoint=Checkpoint(tmp_path / "checkpoint", "original"))
    with closing(job):
        next(event for event in job if event == Progress(4, 9))
    weight, job = create_training_job(count(), 9, checkpoint=Checkpoint(tmp_path / "checkpoint", job_id))
    assert [event.step for event in job if isinstance(event, TrainingStep)] == [*range(first_step, 10)]
    assert weight.item() == expected_weight.item()


def test_weights_with_the_minimum_validation_loss_after_warmup_are_restored():
    validation = Validation(lambda step: ([0, 3, 1, 2][step - 1], None), warmup_step_count=1)
    weight, job = create_training_job(count(1), 4, validation=validation)
    weight_by_step = {event.step: weight.item() for event in job if isinstance(event, TrainingStep)}
    assert weight.item() == weight_by_step[3] != weight_by_step[4]


def test_non_finite_loss_is_rejected_before_it_changes_the_weights():
    weight, job = create_training_job([1.0, float("nan")], 2)
    with pytest.raises(FibercloudError, match="loss=nan at step 2"):
        run_job(job)
    assert weight.item() == pytest.approx(0.2)
