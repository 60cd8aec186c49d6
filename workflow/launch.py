"""The command of every stage: `python3 workflow/launch.py STAGE`.

A temporary DVC experiment runs in a copy of the project, where an editable install would import
the workspace's code. So `./src/asrlab` comes first, and the installed package second.
"""

import os
import sys
from importlib.util import find_spec

EXIT_USER_ERROR = 2


def python_of_dvc() -> str:
    """Return the interpreter of the DVC that started this process, if asrlab is installed there.

    Otherwise, and on systems other than Linux, return an empty string.
    """
    try:
        with open(f"/proc/{os.getppid()}/cmdline", "rb") as file:
            program = os.fsdecode(file.read().partition(b"\0")[0])
    except OSError:
        return ""
    folder, name = os.path.split(program)
    is_python = os.path.isabs(program) and name.startswith("python")
    if is_python and os.path.isfile(os.path.join(folder, "asrlab")):
        return program
    return ""


def enter_environment() -> None:
    """Start this script again with DVC's Python, or else with that of the project's `.venv`.

    If no environment is activated, `python3` is the system's, which has no asrlab.
    """
    python = ""
    if "DVC_STAGE" in os.environ:
        python = python_of_dvc()
    if not python and not find_spec("asrlab"):
        python = os.path.join(os.environ.get("DVC_ROOT", "."), ".venv/bin/python")
    if not os.path.exists(python):
        return
    already_there = os.path.samefile(os.path.dirname(python), os.path.dirname(sys.executable))
    if not already_there:
        os.execv(python, [python, *sys.argv])


def main() -> None:
    enter_environment()
    if os.path.isdir("src/asrlab"):
        sys.path.insert(0, os.path.abspath("src"))
    elif not find_spec("asrlab"):
        print(f"error: {sys.executable} has no asrlab; activate its environment", file=sys.stderr)
        sys.exit(EXIT_USER_ERROR)

    from asrlab.pipeline import launcher

    # Everything is written by then, and a normal exit would spend half a second unloading torch.
    os._exit(launcher.main(sys.argv[1:]))


if __name__ == "__main__":
    main()
