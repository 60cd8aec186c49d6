"""What one Python file's syntax tree says: the digest of its code, and what else the code uses.

The digest ignores comments, docstrings, layout and the help text of `option(...)`, none of which
can change a result. It is the same under every version of Python, so colleagues share results.
"""

import ast
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TypedDict

from asrlab.core.errors import AsrlabError
from asrlab.core.files import digest_bytes

ANY_PACKAGE = "*"  # stands for a registry package that the code computes and does not spell out

_OPTION = "asrlab.core.config.option"
_REGISTRY_FUNCTIONS = ("asrlab.core.registry.load", "asrlab.core.registry.load_network")
_RESOURCE_READERS = ("importlib.resources", "pkgutil.get_data", "jinja2.PackageLoader")
_MODULE_NAME = re.compile(r"asrlab(\.\w+)+")
_FILE_NAME = re.compile(r"[\w./-]*\w\.\w+")
# Fields of a node that do not affect what the code does. `kind` is the u of u"text".
_IGNORED_FIELDS = ("ctx", "kind", "type_comment", "type_ignores")


class SourceSummary(TypedDict):
    """The facts about one Python file, in types that JSON can hold."""

    digest: str
    # Dotted names that it imports anywhere, or spells out as a string. `from a import b` gives
    # both "a" and "a.b", since b may be a module. A relative import keeps its leading dots.
    imports: list[str]
    # Names that it imports only for type checkers, each with the module that defines it.
    typing_imports: dict[str, str]
    # Its calls of `core.registry` that import by name, as [function, package].
    registry_calls: list[list[str]]
    file_names: list[str]  # strings that look like the name or path of a file
    reads_own_folder: bool  # it locates files by `__file__`, or as resources of its package


def summarize_source(file: Path) -> SourceSummary:
    """Parse a Python file, and return its digest and all that it refers to."""
    try:
        tree = ast.parse(file.read_bytes())
    except SyntaxError as error:
        raise AsrlabError(f"{file}, line {error.lineno}: {error.msg}") from None
    summary = SourceSummary(
        digest="",
        imports=[],
        typing_imports={},
        registry_calls=[],
        file_names=[],
        reads_own_folder=False,
    )
    nodes = list(_walk_running_code(tree))
    full_names: dict[str, str] = {}  # from each imported name to the dotted name behind it
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            summary["imports"] += _imported_modules(node)
            full_names |= _bound_names(node)
        elif isinstance(node, ast.If) and _is_type_checking(node):
            summary["typing_imports"] |= _typing_imports(node)
        elif isinstance(node, ast.Name) and node.id == "__file__":
            summary["reads_own_folder"] = True
        elif isinstance(node, ast.Attribute) and _full_name(node.value, {}) == "asrlab":
            summary["imports"].append(f"asrlab.{node.attr}")  # `asrlab.Recognizer` imports on use
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            if _MODULE_NAME.fullmatch(node.value):
                summary["imports"].append(node.value)
            elif _FILE_NAME.fullmatch(node.value):
                summary["file_names"].append(node.value)

    for call in (node for node in nodes if isinstance(node, ast.Call)):
        function = _full_name(call.func, full_names)
        if function == _OPTION:
            _remove_help_text(call)
        elif function in _REGISTRY_FUNCTIONS:
            summary["registry_calls"].append([function.rpartition(".")[2], _package_of(call)])
        elif function.startswith(_RESOURCE_READERS):
            summary["reads_own_folder"] = True
    summary["digest"] = digest_bytes(_canonical_text(tree).encode())
    return summary


def _walk_running_code(tree: ast.AST) -> Iterator[ast.AST]:
    """Yield every node but for docstrings and what is inside `if TYPE_CHECKING:`."""
    pending = [tree]
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, ast.If) and _is_type_checking(node):
            pending += node.orelse
        elif not _does_nothing(node):
            pending += ast.iter_child_nodes(node)


def _is_type_checking(node: ast.If) -> bool:
    return _full_name(node.test, {}) in ("TYPE_CHECKING", "typing.TYPE_CHECKING")


def _does_nothing(node: object) -> bool:
    """Return whether a node is `pass`, or a constant on its own, such as a docstring or `...`."""
    if isinstance(node, ast.Expr):
        return isinstance(node.value, ast.Constant)
    return isinstance(node, ast.Pass)


def _imported_modules(statement: ast.Import | ast.ImportFrom) -> list[str]:
    """Return the dotted names that an import statement may load as modules."""
    if isinstance(statement, ast.Import):
        return [alias.name for alias in statement.names]
    source = "." * statement.level + (statement.module or "")
    prefix = source if source.endswith(".") else f"{source}."
    return [source, *(prefix + alias.name for alias in statement.names)]


def _bound_names(statement: ast.Import | ast.ImportFrom) -> dict[str, str]:
    """Map each name that an import binds to its dotted name: `from a import b as c` to {c: a.b}."""
    if isinstance(statement, ast.Import):
        return {alias.asname: alias.name for alias in statement.names if alias.asname}
    return {
        alias.asname or alias.name: f"{statement.module}.{alias.name}" for alias in statement.names
    }


def _typing_imports(block: ast.If) -> dict[str, str]:
    """Map each name that an `if TYPE_CHECKING:` block imports to the module that it is from."""
    modules = {}
    for statement in block.body:
        if isinstance(statement, ast.ImportFrom) and statement.module:
            for alias in statement.names:
                modules[alias.asname or alias.name] = statement.module
    return modules


def _full_name(expression: ast.expr, full_names: Mapping[str, str]) -> str:
    """Spell an expression such as `registry.load` as a dotted name, with imports filled in."""
    if isinstance(expression, ast.Name):
        return full_names.get(expression.id, expression.id)
    if isinstance(expression, ast.Attribute):
        return f"{_full_name(expression.value, full_names)}.{expression.attr}"
    return ""


def _package_of(call: ast.Call) -> str:
    """Return the first argument of a call of the registry, which names a package."""
    if call.args and isinstance(call.args[0], ast.Constant):
        return str(call.args[0].value)
    return ANY_PACKAGE


def _remove_help_text(call: ast.Call) -> None:
    """Delete `comment` from a call of `option(default, comment, ...)`, in place."""
    del call.args[1:2]
    call.keywords = [keyword for keyword in call.keywords if keyword.arg != "comment"]


def _canonical_text(node: object) -> str:
    """Write out a node, a list of nodes or a plain value, alike under every version of Python.

    `ast.dump` would not do: new versions add fields to nodes, such as `type_params` in 3.12. Code
    that does not use the new syntax leaves those empty, so empty fields are left out here.
    """
    if isinstance(node, list):
        return "".join(f"{_canonical_text(item)}," for item in node if not _does_nothing(item))
    if isinstance(node, ast.JoinedStr):
        return f"JoinedStr({_canonical_text(_f_string_parts(node))})"
    if not isinstance(node, ast.AST):
        return ascii(node)  # `repr` depends on the version's Unicode tables
    fields = []
    for name in sorted(node._fields):
        value = getattr(node, name, None)
        if value is None or name in _IGNORED_FIELDS:
            continue
        text = _canonical_text(value)
        if text:
            fields.append(f"{name}=[{text}]")
    return f"{type(node).__name__}({''.join(fields)})"


def _f_string_parts(node: ast.JoinedStr) -> list[object]:
    """List an f-string's placeholders and the text between them, which versions split variously."""
    parts: list[object] = []
    text = ""
    for value in node.values:
        if isinstance(value, ast.Constant):
            text += str(value.value)
        else:
            parts += [text, value]
            text = ""
    return [*parts, text]
