"""Telling from its files which importer reads a corpus."""

from pathlib import Path

from asrlab.core import registry

_FALLBACK_CORPUS = "custom"  # reads any layout that it can detect


def detect_kind(path: Path) -> str:
    """Return the name of the corpus module that recognises the folder `path` as its own."""
    if path.is_dir():
        for name in registry.names("corpora"):
            module = registry.load("corpora", name)
            if hasattr(module, "recognises") and module.recognises(path):
                return name
    return _FALLBACK_CORPUS
