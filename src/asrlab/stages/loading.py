"""Finding a stage's module by its name: among the project's own stages, then among asrlab's."""

import importlib
import importlib.util
import sys
from functools import cache
from pathlib import Path
from types import ModuleType

from asrlab.core.errors import AsrlabError
from asrlab.stages.spec import StageSpec

OWN_STAGES = Path("workflow/stages")  # relative to the project, which is the working directory


def stage_module_name(rule: str) -> str:
    """Return a stage's dotted name: `rule` for workflow/stages/RULE.py, or asrlab.stages.RULE."""
    is_own = (OWN_STAGES / f"{rule}.py").is_file()
    return rule if is_own else f"asrlab.stages.{rule}"


def load_stage(rule: str) -> ModuleType:
    """Import a stage's module, which has `run(job)` and `SPEC`. `rule` is its name in dvc.yaml.

    A module that defines no `SPEC` is given the default one.
    """
    name = stage_module_name(rule)
    own_file = OWN_STAGES / f"{rule}.py"
    try:
        if name == rule:
            module = _import_own_stage(own_file.absolute())
        elif importlib.util.find_spec(name):
            module = importlib.import_module(name)
        else:
            raise AsrlabError(f"dvc.yaml: stage {rule} has no code; write it in {own_file}")
    except SyntaxError as error:
        raise AsrlabError(f"{error.filename}, line {error.lineno}: {error.msg}") from None
    if not hasattr(module, "run"):
        raise AsrlabError(f"{module.__file__}: a stage needs a function `run(job)`")
    vars(module).setdefault("SPEC", StageSpec())
    return module


@cache
def _import_own_stage(file: Path) -> ModuleType:
    """Import a file of workflow/stages/, in which `import helper` finds a helper.py beside it."""
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))  # last, so that no stage's name hides a library
    name = f"asrlab_own_stage_{file.stem}"
    module_spec = importlib.util.spec_from_file_location(name, file)
    assert module_spec and module_spec.loader  # every .py file has both
    module = importlib.util.module_from_spec(module_spec)
    sys.modules[name] = module  # dataclasses and pickle look a class's module up there
    module_spec.loader.exec_module(module)
    return module
