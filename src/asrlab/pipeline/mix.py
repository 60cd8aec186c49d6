"""The links by which stages find the corpora of the param `mix`."""

import os

from asrlab.data.manifest import MIX_LINKS, corpus_root
from asrlab.data.mixing import name_entries
from asrlab.pipeline.project import Project
from asrlab.stages.job import input_path


def link_corpora(project: Project) -> None:
    """Point each corpus's link at its folder. Stages that run side by side may all do this."""
    for name, entry in name_entries(project.params.mix).items():
        root = corpus_root(input_path(entry.corpus_dir, project.home)).resolve()
        link = MIX_LINKS / name
        if link.is_symlink() and link.readlink() == root:
            continue
        link.parent.mkdir(parents=True, exist_ok=True)
        new_link = link.with_name(f".{name}.{os.getpid()}")
        new_link.unlink(missing_ok=True)
        new_link.symlink_to(root)
        new_link.replace(link)
