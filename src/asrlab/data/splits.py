"""Assigning each clip to a set: by the corpus's own subsets, by frozen lists, or by a hash.

A *subset* is a part of a corpus under the corpus's own name for it, such as `dev-clean`. A *set*
is train, dev, test, or a further scored set. A *frozen* set is one whose utterance ids the user
has fixed in `sets.dev_file` or `sets.test_file`.
"""

import posixpath
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Literal, Self

from pydantic import model_validator

from asrlab.audio.shards import locate
from asrlab.core.config import Settings, option
from asrlab.core.console import log
from asrlab.core.errors import AsrlabError, first_few, suggest
from asrlab.core.seeds import derive_seed
from asrlab.data.manifest import SPLITS, Utterance
from asrlab.data.subsets import standard_set

# What `split_by: auto` needs in order to hold out whole speakers, or else whole recordings.
MIN_SPEAKERS = 10
MIN_RECORDINGS = 3

_SET_NAME = re.compile(r"[A-Za-z0-9][\w-]*", re.ASCII)
_RESERVED_SET_NAMES = ("train", "rejected")  # these have files in the manifests' folder already
_HASH_STEPS = 10**9
_MAX_SUBSETS_LOGGED = 20


class SetsConfig(Settings):
    """The `sets` section of the params: which clips are trained on and which are scored."""

    train: list[str] = option([], "corpus subsets to train on; empty: those named like train")
    dev: str | None = option(None, "corpus subset to tune on; null: those named like dev or val")
    test: str | None = option(None, "corpus subset to test on; null: those named like test or eval")
    scored: list[str] = option(
        ["dev", "test"], "sets to score: dev, test, then any further corpus subsets"
    )
    split_by: Literal["auto", "speaker", "recording", "clip"] = option(
        "auto", "unit held out for a missing dev or test: auto, speaker, recording, clip"
    )
    dev_share: float = option(
        0.1, "share of training data held out if the corpus has no dev set", gt=0, lt=0.5
    )
    test_share: float = option(
        0.1, "share of training data held out if the corpus has no test set", gt=0, lt=0.5
    )
    dev_file: str | None = option(
        None, "file that freezes the dev set: its ids, or a copy of its manifest", tracked="file"
    )
    test_file: str | None = option(
        None, "file that freezes the test set: its ids, or a copy of its manifest", tracked="file"
    )
    exclude: list[str] = option([], "ids of clips to leave out, such as wrong transcripts")
    max_rejected: float = option(
        0.05, "largest share of faulty clips; with more, the run stops", ge=0, le=1
    )

    @property
    def further_sets(self) -> list[str]:
        """The subsets that are scored under their own names, beside dev and test."""
        return self.scored[2:]

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        """Refuse a set name that cannot be a file name, and a subset that is in two sets."""
        if self.scored[:2] != ["dev", "test"]:
            raise ValueError("scored must start with dev and test")
        for name in self.further_sets:
            if not _SET_NAME.fullmatch(name) or name in _RESERVED_SET_NAMES:
                raise ValueError(
                    f"scored: '{name}' cannot name a set; use letters, digits, _ and -"
                )
        dev_and_test = [name for name in (self.dev, self.test) if name]
        subsets = self.train + dev_and_test + self.further_sets
        if _has_duplicates(subsets) or _has_duplicates(self.scored):
            raise ValueError("a subset is named twice, but can be in one set only")
        return self


def _has_duplicates(names: Sequence[str]) -> bool:
    return len(set(names)) < len(names)


def set_of_subset(subset: str | None, config: SetsConfig) -> str | None:
    """Return the set that a subset of the corpus belongs to, or None if it is not used.

    A set for which `config` names no subset takes every subset that is named after it. Clips that
    are in no subset, with None, are training clips.
    """
    if subset is None:
        return "train"
    configured = _configured_subsets(config)
    for set_name, names in configured.items():
        if subset in names:
            return set_name
    guessed_set = standard_set(subset)
    if guessed_set and not configured[guessed_set]:
        return guessed_set
    return None


def require_subsets(subsets: Collection[str], config: SetsConfig) -> None:
    """Refuse params that name a subset which is not among the corpus's `subsets`."""
    for set_name, names in _configured_subsets(config).items():
        for subset in names:
            _require_subset(subset, subsets, set_name)


def log_subsets(sets_by_subset: Mapping[str | None, str | None]) -> None:
    """Say which subsets stand for a set of another name."""
    choices = sorted(
        f"{subset} for {set_name}"
        for subset, set_name in sets_by_subset.items()
        if set_name and subset not in (None, set_name)
    )
    if choices:
        log.info("subsets: %s", first_few(choices, _MAX_SUBSETS_LOGGED))


def _configured_subsets(config: SetsConfig) -> dict[str, list[str]]:
    """Return the subsets that the params name for each set; an empty list where they name none."""
    configured = {
        "train": list(filter(None, config.train)),
        "dev": list(filter(None, [config.dev])),
        "test": list(filter(None, [config.test])),
    }
    for name in config.further_sets:
        configured[name] = [name]
    return configured


def _require_subset(subset: str, subsets: Collection[str], set_name: str) -> None:
    """Refuse a subset that the params name for the set `set_name`, but the corpus lacks."""
    if subset in subsets:
        return
    key = set_name if set_name in SPLITS else "scored"
    hint = "it has none at all"
    if subsets:
        hint = suggest(subset, sorted(subsets))
    raise AsrlabError(f"sets.{key}: the corpus has no subset '{subset}'; {hint}")


class Splitter:
    """Decides the final set of each clip, holding dev and test out of train where they are missing.

    Training clips are held out in whole *groups*: speakers, recordings or single clips. A hash of
    the group's name decides its set, so adding data to the corpus moves no old clip.
    """

    def __init__(
        self,
        usable: Iterable[Utterance],
        corpus_sets: Collection[str],
        frozen: Mapping[str, Collection[str]],
        config: SetsConfig,
    ) -> None:
        """Plan the split.

        Args:
            usable: The clips without faults, each with the set of its subset in `split`. They are
                iterated over several times, and not kept.
            corpus_sets: The sets that the corpus's own subsets provide.
            frozen: The utterance ids of each frozen set, under "dev" or "test".
            config: The `sets` params.
        """
        self._frozen = frozen
        # The share of the training groups that goes to each set that is still missing.
        self._held_out_shares = {
            name: share
            for name, share in (("test", config.test_share), ("dev", config.dev_share))
            if name not in corpus_sets and name not in frozen
        }
        # The groups whose set the hash does not decide. None leaves a group out, because some of
        # its clips are in a frozen set.
        self._overrides: dict[str, str | None] = {}
        self._ids_in_frozen_set: set[str] = set()
        self._unit = "clip"
        if not frozen and not self._held_out_shares:
            return

        self._unit = _choose_unit(_training_clips(usable), config.split_by)
        if frozen:
            # The lists of two sets may use the same ids. A frozen id that has a clip in the frozen
            # set means that clip, and not its namesake in another set.
            self._ids_in_frozen_set = {
                clip.id for clip in usable if clip.id in frozen.get(clip.split or "", ())
            }
            for clip in _training_clips(usable):
                if self._frozen_set_of(clip):
                    self._overrides[self._group_of(clip)] = None
        if self._held_out_shares:
            log.info("%s: held out by %s", " and ".join(self._held_out_shares), self._unit)
            self._fill_empty_sets(map(self._group_of, _training_clips(usable)))

    def assign(self, clip: Utterance) -> tuple[str | None, str]:
        """Return (the clip's set, ""), or (None, the reason why the clip is in no set)."""
        frozen_set = self._frozen_set_of(clip)
        if frozen_set:
            return frozen_set, ""
        if clip.split in self._frozen:
            return None, f"sets.{clip.split}_file does not list it"
        splits_training_clips = self._held_out_shares or self._overrides
        if clip.split != "train" or not splits_training_clips:
            return clip.split, ""
        set_name = self._set_of_group(self._group_of(clip))
        if set_name is None:
            return None, "its speaker or recording is in a frozen set"
        return set_name, ""

    def _frozen_set_of(self, clip: Utterance) -> str | None:
        """Return the frozen set whose list of ids means this clip, if there is one."""
        listed_in = [name for name, ids in self._frozen.items() if clip.id in ids]
        if clip.split in listed_in:
            return clip.split
        if listed_in and clip.id not in self._ids_in_frozen_set:
            return listed_in[0]
        return None

    def _group_of(self, clip: Utterance) -> str:
        """Return the name of the clip's group. A clip of unknown speaker goes by its recording."""
        if self._unit == "clip":
            return clip.id
        if self._unit == "speaker" and clip.speaker:
            return clip.speaker
        location = locate(clip.audio_filepath)  # packing the shards anew must not move a clip
        path = location.name if location else clip.audio_filepath.replace("../", "")
        return posixpath.splitext(path)[0]

    def _set_of_group(self, group: str) -> str | None:
        """Return the set of a group of training clips, or None if the group is left out.

        Test takes the low end of the hash's range and dev the high end, so changing the share of
        one leaves the other as it is.
        """
        if group in self._overrides:
            return self._overrides[group]
        position = _hash_position(group)
        if position < self._held_out_shares.get("test", 0):
            return "test"
        if 1 - position <= self._held_out_shares.get("dev", 0):
            return "dev"
        return "train"

    def _fill_empty_sets(self, group_of_each_clip: Iterable[str]) -> None:
        """Give one group to each set that the hash leaves empty, as in a small corpus."""
        held_out_sets = list(self._held_out_shares)
        groups = set()
        filled_sets = set()
        for group in group_of_each_clip:
            if group not in self._overrides:
                groups.add(group)
                filled_sets.add(self._set_of_group(group))
            if len(filled_sets) > len(held_out_sets):  # a large corpus soon gets here
                return
        if len(groups) <= len(held_out_sets):
            raise AsrlabError(
                f"the corpus has {len(groups)} usable {self._unit}s to share out, too few for "
                f"train, {' and '.join(held_out_sets)}. Add data, change sets.split_by, or name "
                "the training subsets in sets.train."
            )
        # Each set's fallback is the group whose hash is nearest to that set's range.
        ordered = sorted(groups, key=_hash_position)
        fallback = {"test": ordered[0], "dev": ordered[-1], "train": ordered[len(ordered) // 2]}
        if len(ordered) == 2 and "dev" in held_out_sets:
            fallback["train"] = ordered[0]  # the middle group is dev's

        for _ in range(2):  # moving a group can empty the set that it came from
            for set_name in (*held_out_sets, "train"):
                if any(self._set_of_group(group) == set_name for group in ordered):
                    continue
                self._overrides[fallback[set_name]] = set_name
                log.warning(
                    "so little data left %s empty, and it was given one %s, which more data "
                    "may move; sets.dev_file and sets.test_file prevent that",
                    set_name,
                    self._unit,
                )


def _hash_position(group: str) -> float:
    """Hash a group's name to a number in [0, 1) that is the same in every run and release."""
    return derive_seed("split", group) % _HASH_STEPS / _HASH_STEPS


def _training_clips(clips: Iterable[Utterance]) -> Iterator[Utterance]:
    return (clip for clip in clips if clip.split == "train")


def _choose_unit(clips: Iterable[Utterance], split_by: str) -> str:
    """Return the unit to hold out. `auto` takes the largest that `clips` have enough of."""
    if split_by != "auto":
        return split_by
    speakers = set()
    recordings: set[str] = set()
    for clip in clips:
        if clip.speaker:
            speakers.add(clip.speaker)
        if len(speakers) >= MIN_SPEAKERS:
            return "speaker"
        if len(recordings) < MIN_RECORDINGS:
            recordings.add(clip.audio_filepath)
    return "recording" if len(recordings) >= MIN_RECORDINGS else "clip"
