"""Runs one job at a time in a worker thread, with a progress bar, a Cancel button and a message line."""

import gc
import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any

from qtpy.QtCore import QTimer, Signal
from qtpy.QtWidgets import QGridLayout, QProgressBar, QPushButton, QWidget

from ..core.errors import FibercloudError, translate_memory_errors
from ..core.jobs import Job, JobEvent, Progress, run_job
from .widgets.layout import create_button, create_label
from .widgets.notices import create_notice, show_notice

POLL_INTERVAL_MS = 25
PROGRESS_REDRAW_INTERVAL_S = 0.4  # each repaint recomposes the whole window, which is expensive without a GPU
BUSY_STEP_COUNT = 8
WORKER_NICE_INCREMENT = 5
WORKER_THREAD_NAME = "fibercloud"
ERROR_STYLE = "color: #f2704f; font-weight: bold"


@dataclass(frozen=True)
class StatusMessage(JobEvent):
    """Text for the message line."""

    text: str


@dataclass(frozen=True)
class _JobReturned:
    result: Any


@dataclass(frozen=True)
class _JobFailed:
    error: Exception


class _JobCancelledError(Exception):
    """Raised in the worker thread to close the job's generator."""


@dataclass(frozen=True)
class _Channel:
    """All that the worker thread shares with the main thread. It holds no widget, so the job may outlive the dock."""

    messages: SimpleQueue[JobEvent | _JobReturned | _JobFailed] = field(default_factory=SimpleQueue)
    cancelled: threading.Event = field(default_factory=threading.Event)

    def publish_event(self, event: JobEvent) -> None:
        if self.cancelled.is_set() or not threading.main_thread().is_alive():
            raise _JobCancelledError
        self.messages.put(event)


def _run_worker(create_job: Callable[[], Job[Any]], channel: _Channel) -> None:
    try:
        if sys.platform == "linux":  # affects this thread and its children; other systems favor the GUI thread anyway
            os.nice(WORKER_NICE_INCREMENT)
        with translate_memory_errors():
            channel.messages.put(_JobReturned(run_job(create_job(), channel.publish_event)))
    except _JobCancelledError:
        pass
    except Exception as error:
        channel.messages.put(_JobFailed(error))


def _drop_arguments(*_: Any) -> None:
    """The default callback."""


def wrap_as_job[T](function: Callable[[], T]) -> Callable[[], Job[T]]:
    """Adapt a function that reports no progress to `Runner.start_job`."""

    def run_function() -> Job[T]:
        yield from ()
        return function()

    return run_function


class Runner(QWidget):
    """Replaces napari's workers, which hang on a `RuntimeError` and keep running when their dock is closed."""

    busy_changed = Signal(bool)

    def __init__(self, *, is_compact: bool = False) -> None:
        super().__init__()
        self._is_compact = is_compact  # for jobs that the user does not wait for; shows only messages
        self.progress_bar, self.message_label, self.warning_label = QProgressBar(), create_label(), create_notice()
        self.message_label.hide()
        self.cancel_button = create_button("Cancel", self.cancel_job)
        layout = QGridLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.progress_bar, 0, 0)
        layout.addWidget(self.cancel_button, 0, 1)
        layout.addWidget(self.message_label, 1, 0, 1, 2)
        layout.addWidget(self.warning_label, 2, 0, 1, 2)
        self._poll_timer = QTimer(self, interval=POLL_INTERVAL_MS)
        self._poll_timer.timeout.connect(self._process_messages)
        self.last_error: Exception | None = None  # since the last job was started
        self._show_busy(False)

    @property
    def is_busy(self) -> bool:
        """Whether a job is running."""
        return self._poll_timer.isActive()

    def start_job[T](
        self,
        message: str,
        create_job: Callable[[], Job[T]],
        *,
        on_event: Callable[[JobEvent], object] = _drop_arguments,
        on_result: Callable[[T], object] = _drop_arguments,
        on_abort: Callable[[], object] = _drop_arguments,
        is_cancellable: bool = True,
    ) -> None:
        """Cancel the running job, if any, and run the one that `create_job` returns.

        `create_job` is called in the worker thread, so it may import slow modules but must not access widgets. The
        callbacks run in the main thread. After the events, either `on_result` is called or, on cancellation or an
        error, `on_abort`.
        """
        self.cancel_job()
        self._channel = _Channel()
        self._on_event, self._on_result, self._on_abort = on_event, on_result, on_abort
        self.destroyed.connect(self._channel.cancelled.set)
        self.last_error = None
        self.show_message(message)
        self.progress_bar.reset()
        self.progress_bar.setRange(0, 1)
        self._progress, self._progress_redraw_time = Progress(0, 0), time.monotonic()
        threading.Thread(target=_run_worker, args=(create_job, self._channel), name=WORKER_THREAD_NAME).start()
        gc.freeze()  # a full collection of napari's and torch's objects would block the main thread
        self._poll_timer.start()
        self._show_busy(True)
        self.cancel_button.setVisible(is_cancellable and not self._is_compact)

    def cancel_job(self) -> None:
        """Stop the running job at its next event."""
        if self.is_busy:
            self.show_message("" if self._is_compact else "Cancelled.")
            self._finish_job(self._on_abort)

    def create_button(self, text: str, action: Callable[[], object], tooltip: str = "") -> QPushButton:
        """Return a button whose `action` runs inside `report_errors`."""
        return create_button(text, self.report_errors()(action), tooltip)

    def disable_while_busy(self, *widgets: QWidget) -> None:
        """Disable `widgets` whenever a job is running."""
        for widget in widgets:
            self.busy_changed.connect(widget.setDisabled)

    def show_message(self, text: str, *, is_error: bool = False, warnings: Iterable[str] = ()) -> None:
        """Set the message line, and the `warnings` below it."""
        style = ERROR_STYLE if is_error else ""
        if style != self.message_label.styleSheet():
            self.message_label.setStyleSheet(style)
        self.message_label.setText(text)
        self.message_label.setVisible(bool(text))
        show_notice(self.warning_label, warnings)

    @contextmanager
    def report_errors(self) -> Iterator[None]:
        """Show an exception from the block in the message line instead of propagating it."""
        try:
            with translate_memory_errors():
                yield
        except Exception as error:
            self._report_error(error)

    def _report_error(self, error: Exception) -> None:
        self.last_error = error
        if isinstance(error, FibercloudError):
            self.show_message(str(error), is_error=True)
        else:
            logging.getLogger(__name__).error("Unexpected error", exc_info=error)
            self.show_message(f"The job stopped on an unexpected {type(error).__name__}: {error}", is_error=True)

    def _process_messages(self) -> None:
        channel = self._channel  # a callback may start another job
        while not channel.cancelled.is_set() and not channel.messages.empty():
            try:
                with translate_memory_errors():
                    self._dispatch_message(channel.messages.get())
            except Exception as error:
                self._report_error(error)
                self._finish_job(self._on_abort)
        if time.monotonic() - self._progress_redraw_time > PROGRESS_REDRAW_INTERVAL_S:
            self._progress_redraw_time = time.monotonic()
            self._draw_progress()

    def _draw_progress(self) -> None:
        """Without a total, cycle through the bar. Qt's indeterminate bar would repaint the window continuously."""
        done, total = self._progress.done, self._progress.total
        self.progress_bar.setTextVisible(total > 0)
        self.progress_bar.setRange(0, total or BUSY_STEP_COUNT)
        self.progress_bar.setValue(done if total else max(self.progress_bar.value(), 0) % BUSY_STEP_COUNT + 1)

    def _dispatch_message(self, message: JobEvent | _JobReturned | _JobFailed) -> None:
        match message:
            case _JobReturned(result):
                self._finish_job(self._on_result, result)
            case _JobFailed(error):
                raise error
            case _:
                if isinstance(message, Progress):
                    self._progress = message
                elif isinstance(message, StatusMessage):
                    self.show_message(message.text)
                self._on_event(message)

    def _finish_job(self, callback: Callable[..., object], *arguments: Any) -> None:
        self._channel.cancelled.set()
        self._poll_timer.stop()
        self._on_event = self._on_result = self._on_abort = _drop_arguments  # release what the callbacks refer to
        self._show_busy(False)
        with self.report_errors():
            callback(*arguments)
        if not self.is_busy:
            gc.unfreeze()

    def _show_busy(self, is_busy: bool) -> None:
        self.progress_bar.setVisible(is_busy and not self._is_compact)
        self.cancel_button.setVisible(is_busy and not self._is_compact)
        self.busy_changed.emit(is_busy)
