"""Set up .venv, and run the vipcop command or the tests in it, on any system.

    python scripts/run.py vipcop ARGUMENTS    the command; torch is installed only for a local model
    python scripts/run.py test ARGUMENTS      lint, type-check and test; the arguments go to pytest
    python scripts/run.py setup EXTRAS        install these extras, or "core" for none

The shell scripts of the same names call this file.
"""

import hashlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
IS_WINDOWS = sys.platform == "win32"
PROGRAMS = VENV / ("Scripts" if IS_WINDOWS else "bin")
LOCAL_MODEL_EXTRAS = {"tabpfn": "local", "tabicl": "tabicl"}
CHECKS = (["ruff", "check", "."], ["ruff", "format", "--check", "."], ["mypy"], ["lint-imports"])
# These send signals, or use terminals and devices that Windows lacks.
POSIX_TESTS = (
    "tests/backends/test_cluster.py",
    "tests/cli/test_predicting_files.py",
    "tests/runs/test_nothing_lost.py",
    "tests/runs/test_resume.py",
    "tests/scoring/test_stopping.py",
)


def program(name):
    return PROGRAMS / (f"{name}.exe" if IS_WINDOWS else name)


def setup(extras):
    """Make .venv hold the project with these extras, at the pinned versions, unless it does."""
    declared = (ROOT / "pyproject.toml").read_bytes() + (ROOT / "constraints.txt").read_bytes()
    version = hashlib.sha256(bytes(ROOT) + declared).hexdigest()[:12]

    def stamp(extra):
        return VENV / f".ready-{version}-{extra}"

    for extra in extras:
        if not stamp(extra).exists() and not stamp("dev").exists():
            print(f"Setting up .venv ({extra}). This is needed only once.", file=sys.stderr)
            install("." if extra == "core" else f".[{extra}]")
            stamp(extra).touch()
            stamp("core").touch()


def install(project):
    if not program("pip").exists():
        if sys.version_info < (3, 11):  # noqa: UP036
            sys.exit("Python 3.11 or newer is needed. Set PYTHON to one, or run this file with it.")
        run_quietly(sys.executable, "-m", "venv", VENV)
    pip = [program("python"), "-m", "pip", "--quiet", "--disable-pip-version-check"]
    run_quietly(*pip, "install", "--constraint", "constraints.txt", "--editable", project)


def run_quietly(*command):
    """Its output is shown only if it fails."""
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    if done.returncode:
        sys.stderr.buffer.write(done.stdout)
        sys.exit(1)


def become(name, arguments):
    """Hand over to a program of .venv, which then gets Ctrl-C and sets the exit code."""
    command = [str(program(name)), *arguments]
    if not IS_WINDOWS:
        os.execv(command[0], command)
    # There, `exec` would give the prompt back at once.
    process = subprocess.Popen(command)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    sys.exit(process.wait())


def vipcop(arguments):
    extras = ["core", "serve"] if arguments[:1] == ["serve"] else ["core"]
    for model, extra in LOCAL_MODEL_EXTRAS.items():
        if re.search(rf"backend[ =]{model}([ ,]|$)", " ".join(arguments)):
            extras.append(extra)
    setup(extras)
    become("vipcop", arguments)


def test(arguments):
    setup(["dev"])
    os.chdir(ROOT)
    os.environ["PATH"] = os.pathsep.join([str(PROGRAMS), os.environ["PATH"]])
    for name, *options in CHECKS:
        if subprocess.call([program(name), *options]):
            sys.exit(1)
    left_out = [f"--ignore={path}" for path in POSIX_TESTS if IS_WINDOWS]
    become("pytest", ["-q", "-n", "auto", "--maxprocesses", "4", *left_out, *arguments])


if __name__ == "__main__":
    commands = {"vipcop": vipcop, "test": test, "setup": setup}
    if len(sys.argv) < 2 or sys.argv[1] not in commands:
        sys.exit(__doc__)
    commands[sys.argv[1]](sys.argv[2:])
