"""The Qt-free GUI state, the forms that observe it, and the job runner. None of these needs a viewer."""

import subprocess
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from gui_tools import fill_form

import napari_fibercloud as fc
from napari_fibercloud.core.jobs import Progress
from napari_fibercloud.core.settings import CalibrationSettings, Settings
from napari_fibercloud.gui.runner import Runner, StatusMessage
from napari_fibercloud.gui.state.forms import FormState
from napari_fibercloud.gui.state.source import SourceState
from napari_fibercloud.gui.state.viewer import get_viewer_state
from napari_fibercloud.gui.widgets.forms import OptionalNumberEdit, SettingsForm


class FakeViewer:
    pass


def create_form(qtbot, state):
    form = SettingsForm(SimpleNamespace(connect_signal=lambda signal, callback: signal.connect(callback)), state)
    qtbot.addWidget(form)
    return form


def test_state_imports_no_gui_library():
    script = (
        "import sys; from napari_fibercloud.gui.state import annotation, records, viewer; viewer.ViewerState(); "
        "assert not {'qtpy', 'napari', 'magicgui', 'torch'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_each_viewer_has_one_state():
    first_viewer, second_viewer = FakeViewer(), FakeViewer()
    assert get_viewer_state(first_viewer) is get_viewer_state(first_viewer) is not get_viewer_state(second_viewer)


@pytest.mark.parametrize(
    ("entered_values", "expected_geometry"),
    [
        ({}, fc.Geometry(5, (0.3, 0.2))),
        ({"pixel_size": 1}, fc.Geometry(5, (1, 1))),
        ({"z_step": None}, fc.Geometry(None, (0.3, 0.2))),
        ({"sample_index": 1.5}, fc.Geometry(7.5, (0.3, 0.2))),
    ],
)
def test_only_edited_lengths_override_recorded_geometry(entered_values, expected_geometry):
    state = SourceState()
    state.set_recorded_geometry(fc.Geometry(5, (0.3, 0.2)))
    state.calibration.set_values(**entered_values)
    assert state.calibrate_stack(fc.Stack.from_array(np.zeros((3, 8, 8)))).geometry == expected_geometry


@pytest.mark.parametrize(
    ("number_type", "text", "expected_value"),
    [
        (float, " ", None),
        (float, "0,25", 0.25),
        (float, "1e-9", 1e-9),
        (float, "nan", "nan"),
        (float, "1,2,3", "1,2,3"),
        (int, "12", 12),
        (int, "1,000", "1,000"),  # a thousands separator must not yield 1
    ],
)
def test_number_edit_parses_text(qtbot, number_type, text, expected_value):
    edit = OptionalNumberEdit(number_type)
    qtbot.addWidget(edit.native)
    qtbot.keyClicks(edit.native, text)
    assert edit.value == expected_value


@pytest.mark.parametrize("value", [None, 100 / 154, 1e-12, 123456789.125, 5.0, 0.0])
def test_number_edit_preserves_all_digits(qtbot, value):
    edit = OptionalNumberEdit(value=1.0)
    qtbot.addWidget(edit.native)
    edit.value = value
    assert edit.value == value


@pytest.mark.parametrize("settings_type", Settings.__subclasses__())
def test_unedited_form_displays_default_settings(qtbot, settings_type):
    form = create_form(qtbot, FormState(settings_type))
    values = {name: widget.value for name, widget in form.widgets.items() if widget.value is not None}
    assert settings_type(**values) == form.state.to_settings() == settings_type()


def test_forms_of_one_state_stay_synchronized_and_only_user_edits_commit(qtbot):
    state, commits = FormState(CalibrationSettings), []
    first_form, second_form = create_form(qtbot, state), create_form(qtbot, state)
    state.committed.connect(lambda: commits.append(state.get_values()))
    state.set_values(flip_z=True)
    fill_form(qtbot, first_form, pixel_size="0,105")
    assert commits == [{"flip_z": True, "pixel_size": 0.105}]
    assert (second_form.widgets["flip_z"].value, second_form.widgets["pixel_size"].value) == (True, 0.105)
    fill_form(qtbot, second_form, z_step="five")
    with pytest.raises(fc.FibercloudError, match="five"):
        state.to_settings()


@pytest.fixture
def runner(qtbot):
    runner = Runner()
    qtbot.addWidget(runner)
    return runner


def test_runner_delivers_events_then_result(qtbot, runner):
    def run_steps():
        yield Progress(1, 2)
        yield StatusMessage("Halfway.")
        return 42

    received = []
    runner.start_job("", run_steps, on_event=received.append, on_result=received.append)
    qtbot.waitUntil(lambda: not runner.is_busy)
    assert received == [Progress(1, 2), StatusMessage("Halfway."), 42]
    assert runner.message_label.text() == "Halfway."


def test_cancel_closes_job_and_discards_its_result(qtbot, runner):
    is_closed, outcomes = threading.Event(), []

    def run_until_closed():
        try:
            while not is_closed.wait(0.01):
                yield Progress(0, 0)
        finally:
            is_closed.set()

    runner.start_job("", run_until_closed, on_result=outcomes.append, on_abort=lambda: outcomes.append("aborted"))
    runner.cancel_job()
    qtbot.waitUntil(is_closed.is_set)
    assert outcomes == ["aborted"]
