"""Telling from a name, such as `dev-other` or `an4_train.json`, which set it stands for.

A *subset* is a part of a corpus under the corpus's own name for it. A *set* is what the pipeline
trains on or scores: train, dev, test, or a further scored set.
"""

import posixpath
import re
from functools import lru_cache

# The words that name each standard set. In a name that has words of several, the first set wins.
_SET_WORDS = {
    "train": {"train", "training"},
    "test": {"test", "testing", "eval", "evaluation"},
    "dev": {"dev", "devel", "development", "val", "valid", "validation"},
}
_LIST_EXTENSIONS = re.compile(r"(\.(csv|tsv|psv|tab|xlsx|jsonl?|txt|list|lst|manifest|stm|gz))+$")


def standard_set(subset: str | None) -> str | None:
    """Return "train", "dev" or "test" if a word in the subset's name says so, or else None.

    `dev-other` gives dev, `an4_train` train, and `cv-valid-test` test. `contest` gives None.
    """
    if not subset:
        return None
    words = re.findall("[a-z]+", subset.lower())
    for set_name, set_words in _SET_WORDS.items():
        if not set_words.isdisjoint(words):
            return set_name
    return None


def subset_in_path(path: str, is_list: bool = False) -> str | None:
    """Return the subset, in lower case, that a path relative to the corpus puts its file in.

    The subset is the innermost folder that is named after a standard set. For a list file, the
    file's own name comes first. The result is None if no part of the path names a set.
    """
    folder, file_name = posixpath.split(path)
    if is_list:
        stem = _LIST_EXTENSIONS.sub("", file_name.lower())
        if standard_set(stem):
            return stem.replace(".", "_")
    return _subset_of_folder(folder)


@lru_cache(maxsize=1024)
def _subset_of_folder(folder: str) -> str | None:
    """Return the innermost part of `folder` that is named after a standard set."""
    if folder.startswith(".."):  # folders outside the corpus say nothing about its sets
        return None
    for part in reversed(folder.lower().split("/")):
        if standard_set(part):
            return part
    return None
