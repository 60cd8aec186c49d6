"""Which source files a stage runs: its module and all that it imports from this package."""

import ast
from collections.abc import Iterable
from pathlib import Path

from asrlab.core.errors import AsrlabError
from asrlab.pipeline.digests import FileCache

INSTALLED = Path(__file__).parents[1]


def package_folder(project: Path) -> Path:
    """The code that stages run: the project's own copy if it has one, as the launcher decides."""
    own = project / "src/asrlab"
    return own if own.is_dir() else INSTALLED


def code_digests(package: Path, modules: Iterable[str], cache: FileCache) -> dict[str, str | None]:
    """By relative path. `modules` are dotted names below `asrlab`; `x.html` goes with `x.py`."""
    digests = {}
    pending, seen = list(modules), set()
    while pending:
        module = pending.pop()
        if module in seen:
            continue
        seen.add(module)
        source = package / f"{module.replace('.', '/')}.py"
        if not source.is_file():
            source = source.with_suffix("") / "__init__.py"
        if not source.is_file():  # `from a.b import c` where c is not a module
            continue
        for file in (source, source.with_suffix(".html")):
            if file.is_file():
                digests[file.relative_to(package).as_posix()] = cache.digest(file)
        pending += cache.remember("imports", source, _imports)
    return dict(sorted(digests.items()))


def _imports(source: Path) -> list[str]:
    """Also those inside functions. The project's lint rules forbid relative imports."""
    try:
        tree = ast.parse(source.read_bytes())
    except SyntaxError as error:
        raise AsrlabError(f"{source}, line {error.lineno}: {error.msg}") from None
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module:
            names += [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
    return [name.removeprefix("asrlab.") for name in names if name.startswith("asrlab.")]
