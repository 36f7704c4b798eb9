import re
import runpy
import shlex
from pathlib import Path

import pytest
from npe2 import PluginManifest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("page", "expected_names"),
    [
        ("reconstructing", {"web.ply", "depth.tif", "sure.csv", "calibrated.csv"}),
        ("measuring", {"result", "edited", "lots"}),
        ("reviewing", {"result", "final"}),
        ("arrays", {"scene.ply", "focused.tif", "dim.csv"}),
    ],
)
def test_the_manuals_examples_run(cli, tmp_path, monkeypatch, page, expected_names):
    monkeypatch.chdir(tmp_path)
    text = (ROOT / "docs" / f"{page}.md").read_text(encoding="utf-8")
    for language, block in re.findall(r"```(console|python)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(block, {})
        for command in re.findall(r"^\$ fibercloud (.*)", block, re.MULTILINE):
            cli(*shlex.split(command))
    assert expected_names <= {path.name for path in tmp_path.iterdir()}


def test_relative_links_resolve():
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / link).exists(), f"{page.name} links to {link}"


def test_the_manifests_commands_import():
    manifest = PluginManifest.from_distribution("napari-fibercloud")
    manifest.validate_imports()
    assert [widget.display_name for widget in manifest.contributions.widgets][:1] == ["Reconstruct"]


def test_api_reference_is_current():
    render_reference = runpy.run_path(str(ROOT / "docs" / "api_reference.py"))["render_reference"]
    assert (ROOT / "docs" / "api.md").read_text(encoding="utf-8") == render_reference(), "run docs/api_reference.py"
