"""A corpus that a command names, read as the project in the working folder would read it."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from asrlab.core import registry
from asrlab.core.errors import AsrlabError, blame
from asrlab.core.files import require_encoding
from asrlab.core.machine import MachineConfig
from asrlab.corpora._kinds import detect_kind
from asrlab.data.assembly import Assembly, assemble
from asrlab.data.manifest import Rejected, Utterance, corpus_root
from asrlab.data.mixing import name_entries
from asrlab.data.splits import SetsConfig
from asrlab.pipeline.project import PARAMS, Project
from asrlab.stages.job import find_input_file, input_path
from asrlab.stages.manifests import read_frozen, read_items
from asrlab.stages.params import Params, parse_entry
from asrlab.text.normalize import TextConfig


@dataclass(frozen=True)
class NamedCorpus:
    """A corpus's folder or list, its importer, and the settings to read it with."""

    path: Path
    kind: str  # the importer's name, such as `an4`
    params: Params  # the project's, or else the defaults
    machine: MachineConfig
    is_the_projects: bool  # the project's pipeline reads this very corpus
    encoding: str | None = None  # from --encoding, in place of the param
    mix_name: str | None = None  # such as mix1, if it is an entry of the project's `mix`

    @property
    def root(self) -> Path:
        """The folder that the clips' audio paths are relative to."""
        return corpus_root(self.path)

    def find_file(self, name: str) -> Path:
        """Find a file that a param names, in the working folder or in the corpus."""
        return find_input_file(name, Path(), self.root)

    def read(self) -> Iterable[Utterance | Rejected]:
        """List the corpus's clips, unchecked, and the rows that give none."""
        config = parse_entry(self.params, "corpora", self.kind)
        if self.encoding:
            config = config.model_copy(update={"encoding": self.encoding})
        text = self.params.text
        return read_items(self.kind, self.path, config, Path(), text, self.params.language)

    def assemble(self, items: Iterable[Utterance | Rejected], text: TextConfig) -> Assembly:
        """Check `items`, and form the sets that the pipeline would."""
        sets = self.params.sets
        frozen = read_frozen(sets, self.find_file)
        return assemble(self.root, items, text, sets, frozen, self.machine.thread_count())


def open_corpus(path: Path, kind: str | None, encoding: str | None = None) -> NamedCorpus:
    """Return the corpus at `path`. With no `kind`, that is told from its files."""
    params = Params()
    machine = MachineConfig()
    is_the_projects = False
    mix_name = None
    if PARAMS.is_file() and Path("dvc.yaml").is_file():
        project = Project()
        params = project.params
        machine = project.machine
        is_the_projects = project.corpus_path.resolve() == path.resolve()
        mix_name = None if is_the_projects else _name_in_mix(project, path)
    if not path.exists():
        raise AsrlabError(f"{path}: no such folder or file")
    if mix_name:
        kind = kind or name_entries(params.mix)[mix_name].corpus
    kind = kind or (params.corpus if is_the_projects else detect_kind(path))
    registry.require("corpora", kind, "--corpus")
    if encoding:
        with blame("--encoding"):
            require_encoding(encoding)
            if "encoding" not in registry.load("corpora", kind).Config.model_fields:
                raise AsrlabError(f"does not apply to the {kind} corpus, which is UTF-8")
    if mix_name:
        params = _params_of_mixed(params, mix_name, kind)
    return NamedCorpus(path, kind, params, machine, is_the_projects, encoding, mix_name)


def _name_in_mix(project: Project, path: Path) -> str | None:
    """Return the name of the entry of `mix` whose corpus is at `path`, if there is one."""
    for name, entry in name_entries(project.params.mix).items():
        if input_path(entry.corpus_dir, project.home).resolve() == path.resolve():
            return name
    return None


def _params_of_mixed(params: Params, name: str, kind: str) -> Params:
    """Return the params with the settings of an entry of `mix` in place of the main corpus's."""
    prefix = f"{name}/"
    excluded = [key.removeprefix(prefix) for key in params.sets.exclude if key.startswith(prefix)]
    sets = SetsConfig(exclude=excluded, max_rejected=params.sets.max_rejected)
    corpora = {kind: name_entries(params.mix)[name].settings}
    return params.model_copy(update={"sets": sets, "corpora": corpora})
