"""Which set each clip is in: the corpus's own subsets, frozen lists, or a stable hash."""

import posixpath
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import lru_cache
from typing import Literal, Self

from pydantic import model_validator

from asrlab.core.config import Settings, option
from asrlab.core.console import log
from asrlab.core.errors import AsrlabError, first_few, suggest
from asrlab.core.seeds import derive_seed
from asrlab.data.manifest import Utterance, count_speakers

MIN_SPEAKERS = 10
_ROLES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["dev", "devel", "development", "val", "valid", "validation"], "dev"),
    **dict.fromkeys(["test", "testing", "eval", "evaluation"], "test"),
}
_FILE_ENDINGS = re.compile(r"(\.(csv|tsv|psv|tab|xlsx|jsonl?|txt|list|lst|manifest|gz))+$")


class SetsConfig(Settings):
    train: list[str] = option([], "subsets of the corpus; empty: those whose names say so")
    dev: str | None = option(None, "the subset that drives choices; null: likewise")
    test: str | None = None
    scored: list[str] = option(["dev", "test"], "add subsets to report under their own names")
    split_by: Literal["auto", "speaker", "recording", "clip"] = option(
        "auto", "auto, speaker, recording, clip: where the corpus has no dev or test"
    )
    dev_share: float = option(0.1, gt=0, lt=0.5)
    test_share: float = option(0.1, gt=0, lt=0.5)
    dev_file: str | None = option(
        None, "freeze the set: its ids, or a copy of its manifest", tracked="file"
    )
    test_file: str | None = option(None, "the same for the test set", tracked="file")
    max_rejected: float = option(0.05, "stop if a larger share of the clips is faulty", ge=0, le=1)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.scored[:2] != ["dev", "test"]:
            raise ValueError("scored must start with dev and test")
        for name in self.scored[2:]:
            if not re.fullmatch(r"[A-Za-z0-9][\w-]*", name, re.A) or name in ("train", "rejected"):
                raise ValueError(
                    f"scored: '{name}' cannot name a set; use letters, digits, _ and -"
                )
        named = [*self.train, *filter(None, [self.dev, self.test]), *self.scored[2:]]
        if len({*named}) < len(named) or len({*self.scored}) < len(self.scored):
            raise ValueError("a subset is named twice, but can be in one set only")
        return self


def role_of(subset: str | None) -> str | None:
    """`train`, `dev` or `test`, if a name says so: `dev-other`, `an4_train`, `cv-valid-test`."""
    roles = {_ROLES.get(word) for word in re.findall("[a-z]+", (subset or "").lower())}
    return next((role for role in ("train", "test", "dev") if role in roles), None)


def subset_in_path(name: str, is_list: bool = False) -> str | None:
    """The list's own name if it tells a set, or else the nearest folder that does."""
    folder, file = posixpath.split(name)
    stem = _FILE_ENDINGS.sub("", file.lower()) if is_list else ""
    return stem.replace(".", "_") if stem and role_of(stem) else _subset_folder(folder)


@lru_cache(maxsize=1024)
def _subset_folder(folder: str) -> str | None:
    # The folders above a corpus, and those of its neighbours, say nothing about its sets.
    parts = [] if folder.startswith("..") else folder.lower().split("/")
    return next((part for part in reversed(parts) if role_of(part)), None)


def map_subsets(subsets: Collection[str], config: SetsConfig) -> dict[str | None, str]:
    """The set of each subset that is used. Clips in no subset are training clips."""
    named: dict[str, Sequence[str | None]] = {
        "train": config.train,
        "dev": [config.dev],
        "test": [config.test],
    }
    named |= {name: [name] for name in config.scored[2:]}
    sets: dict[str | None, str] = {None: "train"}
    for target, names in named.items():
        for name in filter(None, names):
            if name not in subsets:
                key = target if target in ("train", "dev", "test") else "scored"
                hint = suggest(name, sorted(subsets)) if subsets else "it has none at all"
                raise AsrlabError(f"sets.{key}: the corpus has no subset '{name}'; {hint}")
            sets[name] = target
    for subset in subsets:
        if (role := role_of(subset)) and not any(named[role]):
            sets.setdefault(subset, role)
    if chosen := sorted(
        f"{name} for {own}" for name, own in sets.items() if name not in (None, own)
    ):
        log.info("subsets: %s", first_few(chosen, 20))
    return sets


class Splitter:
    """Gives each clip its set, or None and the reason why it is in none."""

    def __init__(
        self,
        usable: Sequence[Utterance],
        given: Collection[str],
        frozen: Mapping[str, Collection[str]],
        config: SetsConfig,
    ) -> None:
        """`given` names the sets that the corpus has; `frozen` has the ids of dev or test."""
        self._frozen = frozen
        self._groups: dict[str, str | None] = {}
        shares = {"test": config.test_share, "dev": config.dev_share}
        self._open = {n: share for n, share in shares.items() if n not in {*given, *frozen}}
        # Lists for different sets may number their ids alike.
        self._at_home = {clip.id for clip in usable if clip.id in frozen.get(clip.split or "", ())}
        pool = [clip for clip in usable if clip.split == "train"]
        unit = _choose_unit(pool, config.split_by)
        self._group = _GROUPS[unit]
        for clip in pool:
            if self._frozen_in(clip):
                self._groups[self._group(clip)] = None
        if self._open:
            log.info("%s: held out by %s", " and ".join(self._open), unit)
            self._fill_empty_sets({*map(self._group, pool)} - self._groups.keys(), unit)

    def _by_hash(self, group: str) -> str:
        """Test takes the low end of the hash and dev the high end, so each share moves alone."""
        if _position(group) < self._open.get("test", 0):
            return "test"
        return "dev" if 1 - _position(group) <= self._open.get("dev", 0) else "train"

    def _fill_empty_sets(self, groups: set[str], unit: str) -> None:
        if len(groups) <= len(self._open):
            raise AsrlabError(
                f"the corpus has {len(groups)} usable {unit}s to share out, too few for train, "
                f"{' and '.join(self._open)}. Add data, change sets.split_by, or name the "
                "training subsets in sets.train."
            )
        ordered = sorted(groups, key=_position)
        wanted = {"test": ordered[0], "dev": ordered[-1], "train": ordered[len(ordered) // 2]}
        if len(ordered) == 2:
            wanted["train"] = ordered[0 if "dev" in self._open else 1]
        for _ in range(2):  # a move can empty another set
            for name in (*self._open, "train"):
                if all(self._groups.get(g, self._by_hash(g)) != name for g in ordered):
                    self._groups[wanted[name]] = name
                    log.warning(
                        "so little data left %s empty, and it was given one %s, which more data "
                        "may move; sets.dev_file and sets.test_file prevent that",
                        *(name, unit),
                    )

    def _frozen_in(self, clip: Utterance) -> str | None:
        names = [name for name, ids in self._frozen.items() if clip.id in ids]
        if clip.split in names:
            return clip.split
        return names[0] if names and clip.id not in self._at_home else None

    def place(self, clip: Utterance) -> tuple[str | None, str]:
        if name := self._frozen_in(clip):
            return name, ""
        if clip.split in self._frozen:
            return None, f"sets.{clip.split}_file does not list it"
        if clip.split != "train" or not (self._open or self._groups):
            return clip.split, ""
        group = self._group(clip)
        own = self._groups.get(group, self._by_hash(group))
        return own, "" if own else "its speaker or recording is in a frozen set"


_GROUPS: dict[str, Callable[[Utterance], str]] = {
    "speaker": lambda clip: clip.speaker or _GROUPS["recording"](clip),
    "recording": lambda clip: posixpath.splitext(clip.audio_filepath.replace("../", ""))[0],
    "clip": lambda clip: clip.id,
}


def _position(group: str) -> float:
    return derive_seed("split", group) % 10**9 / 10**9


def _choose_unit(clips: Sequence[Utterance], asked: str) -> str:
    if asked != "auto":
        return asked
    if count_speakers(clips) >= MIN_SPEAKERS:
        return "speaker"
    return "recording" if len({clip.audio_filepath for clip in clips}) >= 3 else "clip"
