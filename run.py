"""Sets up a private environment in .venv, then opens napari or runs the tests.

python run.py             open napari with a sample stack and the Reconstruct dock
python run.py test        lint, check types and layers, and run the tests
python run.py COMMAND...  run any fibercloud command

This script runs on Python 3.6 and later. uv finds or downloads the version in .python-version for the environment.
"""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent
PYTHON_VERSION = (ROOT / ".python-version").read_text().strip()
ENVIRONMENT = ROOT / ".venv"
UV_DIRECTORY = ROOT / ".uv"  # outside ENVIRONMENT, which uv may have to delete
SCRIPTS_NAME = "Scripts" if os.name == "nt" else "bin"
SCRIPTS = ENVIRONMENT / SCRIPTS_NAME
PYTHON = str(SCRIPTS / ("python.exe" if os.name == "nt" else "python"))
TORCH_INDEX_URL = "https://download.pytorch.org/whl/"
CUDA_BUILD = "cu132"
FORMAT_EXTRAS = ["nd2", "lif", "czi", "mrc", "zarr", "video"]
UV_VARIABLES_BY_PIP_OPTION = {"index-url": "UV_DEFAULT_INDEX", "cert": "SSL_CERT_FILE"}
QT_LIBRARIES = [
    *("libgl1", "libegl1", "libgl1-mesa-dri", "libglx-mesa0", "libglib2.0-0", "libdbus-1-3", "libfontconfig1"),
    *("libx11-xcb1", "libxkbcommon-x11-0", "libxcb-cursor0", "libxcb-icccm4", "libxcb-image0", "libxcb-keysyms1"),
    *("libxcb-randr0", "libxcb-render-util0", "libxcb-shape0"),
]


def capture_output(command: "list[str]") -> str:
    """Return the standard output of `command`, which is empty if it cannot be started."""
    try:
        return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL).stdout.decode(errors="ignore")
    except OSError:
        return ""


def find_uv() -> "str | None":
    """Return the path of the private uv executable, if it is installed."""
    return shutil.which("uv", path=os.pathsep.join(str(UV_DIRECTORY / name) for name in ("bin", "Scripts")))


def install_uv() -> None:
    """Install uv into UV_DIRECTORY with pip. It is a native executable, so its Python requirement does not apply."""
    pip_install = ["-m", "pip", "--disable-pip-version-check", "install", "--quiet", "--upgrade"]
    uv_arguments = ["--only-binary=:all:", "--ignore-requires-python", "--target", str(UV_DIRECTORY), "uv"]
    capture_output([sys.executable, *pip_install, *uv_arguments])
    if not find_uv():  # this interpreter has no pip, or one too old for current wheel tags
        with tempfile.TemporaryDirectory() as directory:
            python = str(Path(directory, SCRIPTS_NAME, "python"))
            if subprocess.call([sys.executable, "-m", "venv", directory]) == 0:
                subprocess.call([python, *pip_install, "pip==21.3.1; python_version < '3.10'"])  # the last for 3.6
                subprocess.call([python, *pip_install, *uv_arguments])
    if not find_uv():
        sys.exit("uv could not be installed; the cause is above.")


def forward_pip_configuration() -> None:
    """Apply pip's package index and certificate to uv, which does not read pip's configuration."""
    listing = capture_output([sys.executable, "-m", "pip", "config", "list"])
    for option, variable in UV_VARIABLES_BY_PIP_OPTION.items():
        for scope in (":env:", "install", "global"):  # in order of precedence
            match = re.search(rf"^{scope}\.{option}='(.+)'", listing, re.MULTILINE)
            if match:
                os.environ.setdefault(variable, match.group(1))
    os.environ.setdefault("UV_HTTP_TIMEOUT", "180")


def run_uv(*arguments: str, **variables: str) -> bool:
    """Run uv with additional environment `variables`; return whether it succeeded."""
    return subprocess.call([find_uv(), "--quiet", *arguments], cwd=ROOT, env={**os.environ, **variables}) == 0


def install_extras(*extras: str) -> bool:
    """Install the project with `extras` in editable mode; return whether that succeeded."""
    return run_uv("pip", "install", "--python", PYTHON, "--editable", f".[{','.join(extras)}]")


def install_torch() -> None:
    """Install the build for this machine where PyPI's is unsuitable. If that fails, PyPI's is installed later."""
    has_nvidia_driver = bool(shutil.which("nvidia-smi"))
    if sys.platform == "win32" and has_nvidia_driver:  # PyPI's build has no CUDA
        build = CUDA_BUILD
    elif sys.platform == "linux" and not has_nvidia_driver:  # PyPI's build requires gigabytes of CUDA libraries
        build = "cpu"
    else:
        return
    requirement = re.search(r'"(torch>=.+?)"', (ROOT / "pyproject.toml").read_text(encoding="utf-8")).group(1)
    arguments = ["-qq", "--python", PYTHON, "--no-deps", "--default-index", TORCH_INDEX_URL + build, requirement]
    if not run_uv("pip", "install", *arguments, UV_HTTP_TIMEOUT="15", UV_HTTP_RETRIES="1"):
        print(f"The {build} build of torch is unavailable; installing the default build.", file=sys.stderr, flush=True)


def set_up_environment(extra: str) -> None:
    """Install `extra` into ENVIRONMENT unless it is up to date. One made by another Python version is rebuilt."""
    stamp = ENVIRONMENT / f"installed-{extra}"
    expected_digest = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + bytes(ROOT)).hexdigest()
    has_expected_python = capture_output([PYTHON, "--version"]).startswith(f"Python {PYTHON_VERSION}.")
    if has_expected_python and stamp.exists() and stamp.read_text() == expected_digest:
        return
    print(f"Setting up {ENVIRONMENT}; the first time, this takes a few minutes.", file=sys.stderr, flush=True)
    forward_pip_configuration()
    if not find_uv():
        install_uv()
    # --seed adds pip, which the installation commands in error messages use.
    if not (has_expected_python or run_uv("venv", "--clear", "--seed", "--python", PYTHON_VERSION, str(ENVIRONMENT))):
        sys.exit(f"No environment with Python {PYTHON_VERSION} could be created; the cause is above.")
    install_torch()
    if not install_extras(extra):
        sys.exit("The installation failed; the cause is above.")
    if extra == "gui":
        for name in FORMAT_EXTRAS:  # separately, so that one failure does not affect the others
            if not install_extras(name):
                print(f"The extra '{name}' could not be installed; everything else works.", file=sys.stderr)
    stamp.write_text(expected_digest)


def install_system_packages(names: "list[str]") -> None:
    """On Debian and Ubuntu, install those of the packages `names` that are missing."""
    if not shutil.which("apt-get"):
        return
    listing = capture_output(["dpkg-query", "--show", "--showformat=${db:Status-Status} ${Package} ${Provides}\n"])
    present = {word for line in listing.splitlines() if line.startswith("installed") for word in re.split("[ ,]", line)}
    missing = [name for name in names if name not in present]
    if missing:
        apt = ["apt-get", "-qq"] if os.geteuid() == 0 else ["sudo", "apt-get", "-qq"]
        print("Installing system packages:", *missing, file=sys.stderr, flush=True)
        for command in ([*apt, "update"], [*apt, "install", "--yes", *missing]):
            if shutil.which(command[0]):
                subprocess.run(command, check=False, stdout=subprocess.DEVNULL)


def run_checks(pytest_arguments: "list[str]") -> int:
    """Run every check, also after a failure; return the exit status."""
    install_system_packages([*QT_LIBRARIES, "xvfb", "xauth", "fonts-dejavu-core"])
    set_up_environment("test")
    checks = [
        ["ruff", "check"],
        ["ruff", "format", "--check"],
        ["mypy"],
        ["lint-imports"],
        ["pytest", "--numprocesses=auto", "--maxprocesses=4", "--dist=worksteal", *pytest_arguments],
    ]
    exit_statuses = [subprocess.call([str(SCRIPTS / tool), *options], cwd=ROOT) for tool, *options in checks]
    return int(any(exit_statuses))


def main(arguments: "list[str]") -> int:
    """Return the exit status."""
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # uv compiles no bytecode, so each subprocess would recompile
    if arguments[:1] == ["test"]:
        return run_checks(arguments[1:])
    if os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"):
        install_system_packages(QT_LIBRARIES)
    set_up_environment("gui")
    return subprocess.call([str(SCRIPTS / "fibercloud"), *(arguments or ["gui"])])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
