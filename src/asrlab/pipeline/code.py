"""Which source files a stage runs, and the digest of each.

A stage runs its own module and, from there on: every module that is imported, the `__init__.py`
of each package on the way, the entries that `core.registry` loads by name, and the files that are
not Python but lie beside a module that uses them, such as a template.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from importlib.util import resolve_name
from pathlib import Path

from asrlab.core.files import digest_file, files_under
from asrlab.pipeline import syntax
from asrlab.pipeline.digests import FileCache
from asrlab.stages.loading import OWN_STAGES

INSTALLED = Path(__file__).parents[1]  # the folder of the `asrlab` package that is running

# The names of entries by their registry package, such as {"models": ["u2"]}.
Selection = Mapping[str, Iterable[str]]

_PYTHON_ENDINGS = (".py", ".pyc", ".pyi")
# Notes, and what editors and `patch` leave behind. These count only if code names them.
_CLUTTER_ENDINGS = (".md", ".orig", ".rej", ".bak", "~", "#")
# The cache's label for summaries. Summaries that other code made are not reused.
_SUMMARY_KIND = f"summary-{digest_file(Path(syntax.__file__))[:8]}"


def package_folder(project: Path) -> Path:
    """Return the `asrlab` package that stages run: the project's own copy, or the installed one."""
    own = project / "src/asrlab"
    return own if own.is_dir() else INSTALLED


@dataclass(frozen=True)
class _Module:
    """A Python file of the package, or of the project's own stages."""

    summary: syntax.SourceSummary
    imports: list[str]  # absolute dotted names, with those of the packages that hold it
    digests: dict[Path, str | None]  # of its code, and of each data file that it uses


class SourceTree:
    """The code of the project in the working directory. It reads each file at most once.

    Modules go by their dotted names. A name outside `asrlab` is looked for in `workflow/stages/`,
    and is otherwise a library's, which is not followed.
    """

    def __init__(self, cache: FileCache) -> None:
        self.package = package_folder(Path.cwd())
        self._cache = cache
        self._has_own_stages = OWN_STAGES.is_dir()
        self._modules: dict[str, _Module | None] = {}
        self._folders: dict[Path, list[Path]] = {}  # the data files of each

    def digests(self, modules: Iterable[str], selection: Selection) -> dict[Path, str | None]:
        """Digest every file that running `modules` uses, and return the digests sorted by path.

        Where the code loads from a registry package, the entries in `selection` count.
        """
        digests: dict[Path, str | None] = {}
        pending = set(modules)
        visited = set()
        while pending:
            name = pending.pop()
            visited.add(name)
            module = self._module(name)
            if module is None:
                used = self._lazily_imported(name)
            else:
                digests |= module.digests
                used = [*module.imports, *_loaded_by_name(module.summary, selection)]
            pending |= set(used) - visited
        return dict(sorted(digests.items()))

    def _module(self, name: str) -> _Module | None:
        """Return the module with a dotted name. None for a library's, or for a function's name."""
        if name not in self._modules:
            file = self._find_file(name)
            self._modules[name] = self._read_module(name, file) if file else None
        return self._modules[name]

    def _find_file(self, name: str) -> Path | None:
        first, *rest = name.split(".")
        if first == "asrlab":
            path = self.package.joinpath(*rest)
        elif self._has_own_stages:
            path = OWN_STAGES.joinpath(first, *rest)
        else:
            return None
        for file in (path / "__init__.py", path.with_suffix(".py")):
            if file.is_file():
                return file
        return None

    def _read_module(self, name: str, file: Path) -> _Module:
        summary = self._cache.remember(_SUMMARY_KIND, file, syntax.summarize_source)
        parts = name.split(".")
        parents = [".".join(parts[:length]) for length in range(1, len(parts))]
        own_package = name if file.name == "__init__.py" else name.rpartition(".")[0]
        imports = []
        for imported in summary["imports"]:
            try:
                imports.append(resolve_name(imported, own_package))
            except ImportError:  # a relative import that leads nowhere, and fails when it runs
                continue
        if file.is_relative_to(self.package):  # the package never imports a project's own stage
            imports = [imported for imported in imports if imported.split(".")[0] == "asrlab"]

        digests: dict[Path, str | None] = {file: summary["digest"]}
        for data_file in self._data_files(file, summary):
            digests[data_file] = self._cache.file_digest(data_file)
        return _Module(summary, [*parents, *imports], digests)

    def _lazily_imported(self, name: str) -> list[str]:
        """Return the module behind a name that another offers lazily, such as `asrlab.Recognizer`.

        A module that does so imports the name under `if TYPE_CHECKING:`, which tells its source.
        """
        owner_name, _, attribute = name.rpartition(".")
        owner = self._module(owner_name) if owner_name else None
        if owner and attribute in owner.summary["typing_imports"]:
            return [owner.summary["typing_imports"][attribute]]
        return []

    def _data_files(self, file: Path, summary: syntax.SourceSummary) -> Iterator[Path]:
        """Yield the files beside a module that are not Python, and that it uses.

        Those are the ones that it names or shares its stem with. If it locates its own folder, it
        can compute any name, so all of them count. The package's top folder is exempt from that,
        since its recipes and project template are no stage's code.
        """
        uses_all = summary["reads_own_folder"] and file.parent != self.package
        path_endings = tuple(f"/{name.removeprefix('./')}" for name in summary["file_names"])
        for candidate in self._data_files_in(file.parent):
            is_twin = candidate.with_suffix(".py") == file
            is_named = f"/{candidate}".endswith(path_endings)
            is_clutter = candidate.name.endswith(_CLUTTER_ENDINGS)
            if is_named or ((uses_all or is_twin) and not is_clutter):
                yield candidate

    def _data_files_in(self, folder: Path) -> list[Path]:
        """List a folder's files that are not Python, with those of subfolders that hold none."""
        if folder not in self._folders:
            paths: list[Path] = []
            for entry in folder.glob("[!.]*"):
                if entry.is_file():
                    paths.append(entry)
                elif entry.name != "__pycache__" and not any(entry.glob("*.py")):
                    paths += map(Path, files_under(str(entry)))
            self._folders[folder] = [path for path in paths if path.suffix not in _PYTHON_ENDINGS]
        return self._folders[folder]


def _loaded_by_name(summary: syntax.SourceSummary, selection: Selection) -> Iterator[str]:
    """Yield the modules that a file's calls of `core.registry` import for the selected entries."""
    for function, called_package in summary["registry_calls"]:
        for package, names in selection.items():
            if called_package not in (package, syntax.ANY_PACKAGE):
                continue
            for name in names:
                entry = f"asrlab.{package}.{name}"  # one file, or a folder with these two
                yield entry
                yield f"{entry}.config"
                if function == "load_network":
                    yield f"{entry}.model"
