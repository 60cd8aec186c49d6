"""Runs asrlab as if in the light install on Windows: `python light_python.py -m asrlab ...`.

`python light_python.py SCRIPT ...` runs a script. Packages that `requirements-light.txt` lacks
cannot be imported. asrlab's own modules see a standard library without what Windows lacks; other
packages do not, since there they take branches of their own. Some of Windows' rules for files hold.
"""

import asyncio
import builtins
import os
import re
import runpy
import sys
from importlib import metadata
from pathlib import Path

REQUIREMENTS = Path(__file__).parents[1] / "requirements-light.txt"
UNIX_MODULES = {"curses", "fcntl", "grp", "posix", "pty", "pwd", "readline", "resource"}
UNIX_MODULES |= {"syslog", "termios", "tty"}
UNIX_NAMES = {  # by module, a pattern
    "os": r"fork.*|register_at_fork|sched_.*|posix_.*|p(read|write)v?|(read|write)v|killpg|wait\d"
    r"|[gs]et(e?[ug]id|pg.*|sid|priority|loadavg|groups)|nice|uname|sysconf|statvfs|mkfifo|sendfile"
    r"|f?chown|fchmod|fdatasync|sync|lockf|[gs]et_blocking|O_(NONBLOCK|NOFOLLOW|DIRECTORY|CLOEXEC)",
    "signal": r"SIG(?!INT|TERM|ABRT|FPE|ILL|SEGV|_DFL|_IGN).*|alarm|pause|pthread_.*|.etitimer",
    "socket": r"AF_UNIX|SO_REUSEPORT|MSG_DONTWAIT",
    "mmap": r"(PROT|MAP|MADV)_.*",
    "select": r"e?poll|kqueue",
    "time": r"clock_.*|tzset",
}


def package_key(name):
    return re.sub(r"[-_.]+", "-", name).lower()


def light_packages():
    """Return the packages that the light install has."""
    names = re.findall(r"^ *(\w[\w.-]*)", REQUIREMENTS.read_text(), re.MULTILINE)
    return {package_key(name) for name in names}


def left_out_modules():
    """Return the top-level modules of the installed packages that the light install lacks."""
    present = light_packages() | {"asrlab"}
    return {
        module
        for module, packages in metadata.packages_distributions().items()
        if present.isdisjoint(map(package_key, packages)) and module not in sys.stdlib_module_names
    }


class WindowsModule:
    """A module of the standard library, without its names that Windows lacks."""

    def __init__(self, module):
        self._module = module

    def __getattr__(self, name):
        if re.fullmatch(UNIX_NAMES[self._module.__name__], name):
            raise AttributeError(f"{self._module.__name__} has no {name} on Windows")
        return getattr(self._module, name)


def hide_unix():
    real_import = builtins.__import__

    def windows_import(name, scope=None, *others, **keywords):
        scope = keywords.pop("globals", scope)
        is_ours = (scope or {}).get("__name__", "").startswith("asrlab")
        if is_ours and name in UNIX_MODULES:
            raise ModuleNotFoundError(f"Windows has no module {name}", name=name)
        module = real_import(name, scope, *others, **keywords)
        return WindowsModule(module) if is_ours and name in UNIX_NAMES else module

    def no_signal_handlers(*_):
        raise NotImplementedError("an event loop on Windows handles no signals")

    builtins.__import__ = windows_import
    asyncio.SelectorEventLoop.add_signal_handler = no_signal_handlers


def apply_file_rules():
    """An open file cannot be deleted or renamed, and only a writable one can be synced."""
    import fcntl

    import soundfile

    def refuse_open_files(event, arguments):
        if event in ("os.remove", "os.rename"):
            open_files = {os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()}
            if os.path.realpath(arguments[0]) in open_files:
                raise PermissionError(f"on Windows, {arguments[0]} is in use")

    def fsync(descriptor):
        if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
            raise OSError("on Windows, fsync needs a file that is open for writing")

    def open_sound(self, file, *arguments, **keywords):
        if isinstance(file, int):
            raise RuntimeError("on Windows, libsndfile may have another table of descriptors")
        real_open_sound(self, file, *arguments, **keywords)

    sys.addaudithook(refuse_open_files)
    os.fsync = fsync
    real_open_sound = soundfile.SoundFile.__init__
    soundfile.SoundFile.__init__ = open_sound


def main():
    for module in left_out_modules() - sys.modules.keys():
        sys.modules[module] = None  # importing it then raises ModuleNotFoundError
    hide_unix()
    apply_file_rules()
    from asrlab.core import system

    system.IS_WINDOWS = True
    if sys.argv[1] == "-m":
        del sys.argv[:2]
        runpy.run_module(sys.argv[0], run_name="__main__")
    else:
        del sys.argv[0]
        runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
