"""Runs a job with progress output on the terminal."""

import sys

from ..core.jobs import Job, JobEvent, Progress, run_job


def run_with_progress_bar[T](job: Job[T], label: str) -> T:
    """Run `job` and return its result. If standard error is a terminal, draw a progress bar on it."""
    if not sys.stderr.isatty():
        return run_job(job)
    from rich import console, progress

    with progress.Progress(console=console.Console(stderr=True), transient=True) as progress_bar:
        task_id = progress_bar.add_task(label, total=None)

        def update_bar(event: JobEvent) -> None:
            if isinstance(event, Progress):
                progress_bar.update(task_id, completed=event.done, total=event.total)

        return run_job(job, update_bar)


def run_with_progress_log[T](job: Job[T], label: str, unit: str) -> T:
    """Like `run_with_progress_bar`, but without a terminal, print a line whenever more `unit` are done."""
    if sys.stderr.isatty():
        return run_with_progress_bar(job, label)
    logged_count = 0

    def log_progress(event: JobEvent) -> None:
        nonlocal logged_count
        if isinstance(event, Progress) and event.done > logged_count:
            logged_count = event.done
            print(f"{event.done} of {event.total} {unit}", flush=True)

    return run_job(job, log_progress)
