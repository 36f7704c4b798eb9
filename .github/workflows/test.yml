name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - if: runner.os == 'Windows' # the runner has no OpenGL of its own
        uses: pyvista/setup-headless-display-action@v4
      - run: python run.py test

  lowest:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
      - uses: pyvista/setup-headless-display-action@v4
        with:
          qt: true
      - uses: astral-sh/setup-uv@v7
        with:
          python-version: "3.14"
          activate-environment: true
      - run: uv pip install --resolution lowest-direct --editable ".[test]"
      - run: pytest --numprocesses=auto

  install:
    strategy:
      fail-fast: false
      matrix:
        python: ["3.14", "3.15"]
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: pip install build npe2 && python -m build
      - run: pip install --only-binary=":all:" "$(echo dist/*.whl)[gui,formats]"
      - run: npe2 validate napari-fibercloud
      - working-directory: ${{ runner.temp }}
        run: fibercloud simulate -o web.tif && fibercloud measure web.tif -o result

  import-on-python-3-12:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
      - uses: astral-sh/setup-uv@v7
        with:
          python-version: "3.12"
          activate-environment: true
      - name: Install the newest dependencies that support 3.12
        shell: python
        run: |
          import re, subprocess, tomllib
          with open("pyproject.toml", "rb") as file:
              requirements = tomllib.load(file)["project"]["dependencies"]
          names = {re.match(r"[\w-]+", requirement)[0] for requirement in requirements}
          subprocess.run(["uv", "pip", "install", "--torch-backend=cpu", *names], check=True)
      - name: Import every module outside gui/
        shell: python
        env:
          PYTHONPATH: src
        run: |
          import importlib, pathlib
          for path in sorted(pathlib.Path("src").rglob("*.py")):
              parts = path.with_suffix("").parts[1:]
              if "gui" not in parts and "__main__" not in parts:
                  importlib.import_module(".".join(parts).removesuffix(".__init__"))
