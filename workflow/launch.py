"""The command of every stage: `python3 workflow/launch.py STAGE`.

A temporary DVC experiment runs in a copy of the project, where an editable install would import
the workspace's code. So `./src/asrlab` comes first, and the installed package second.
"""

import os
import sys
from importlib.util import find_spec


def python_of_dvc() -> str:
    """The interpreter of the DVC that started us, if Linux tells and asrlab is installed there."""
    try:
        with open(f"/proc/{os.getppid()}/cmdline", "rb") as file:
            program = os.fsdecode(file.read().partition(b"\0")[0])
    except OSError:
        return ""
    folder, name = os.path.split(program)
    fits = name.startswith("python") and os.path.isfile(os.path.join(folder, "asrlab"))
    return program if fits and os.path.isabs(program) else ""


def enter_environment() -> None:
    """`python3` is the system's if nothing is activated. Start again in DVC's, or in `.venv`."""
    python = python_of_dvc() if "DVC_STAGE" in os.environ else ""
    if not python and not find_spec("asrlab"):
        python = os.path.join(os.environ.get("DVC_ROOT", "."), ".venv/bin/python")
    here = os.path.dirname(sys.executable)
    if os.path.exists(python) and not os.path.samefile(os.path.dirname(python), here):
        os.execv(python, [python, *sys.argv])


def main() -> None:
    enter_environment()
    if os.path.isdir("src/asrlab"):
        sys.path.insert(0, os.path.abspath("src"))
    elif not find_spec("asrlab"):
        print(f"error: {sys.executable} has no asrlab; activate its environment", file=sys.stderr)
        sys.exit(2)

    from asrlab.launch.warm import run_warm

    if (status := run_warm(" ".join(sys.argv[1:]))) is None:
        from asrlab.pipeline import launcher

        status = launcher.status_of(sys.argv[1:])
    os._exit(status)  # all is written, and taking torch apart would add half a second


if __name__ == "__main__":
    main()
