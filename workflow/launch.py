"""The command of every stage: `python3 workflow/launch.py STAGE`.

A temporary DVC experiment runs in a copy of the project, where an editable install would import
the workspace's code. So `./src/asrlab` comes first, and the installed package second.
"""

import os
import sys
from importlib.util import find_spec


def main() -> None:
    environment = os.path.join(os.environ.get("DVC_ROOT", "."), ".venv")
    python = os.path.join(environment, "bin", "python")
    inside = os.path.realpath(sys.prefix) == os.path.realpath(environment)
    if not inside and os.path.exists(python) and not find_spec("asrlab"):  # .venv is not activated
        os.execv(python, [python, *sys.argv])
    if os.path.isdir("src/asrlab"):
        sys.path.insert(0, os.path.abspath("src"))

    from asrlab.pipeline.warm import run_warm

    if (status := run_warm(" ".join(sys.argv[1:]))) is None:
        from asrlab.pipeline import launcher

        status = launcher.status_of(sys.argv[1:])
    os._exit(status)  # all is written, and taking torch apart would add half a second


if __name__ == "__main__":
    main()
