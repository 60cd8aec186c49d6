"""Turning subtitle cues, which are written to be read, into segments that hold only their speech.

Captions repeat lines as they roll up the screen, stay up while the next is spoken, and have marks
for speakers, sounds and songs.
"""

import re
from collections import Counter
from itertools import pairwise

from asrlab.corpora.layouts.segments import Segment
from asrlab.text.scripts import is_unspaced, join_written

_MAX_ROLLED_LINES = 4  # a roll-up caption has two to four
_MAX_HOLD_SECONDS = 0.05  # YouTube shows each finished line again, in a cue of 10 ms
_TOLERANCE_SECONDS = 0.1  # by which a cue may outlast the next and still be cut at its start
_MAX_TAG_CHARACTERS = 60  # the normaliser's limit for a tag in brackets
_MAX_NAME_WORDS = 3

_TURN_MARK = re.compile(r">{2,}")  # another speaker starts
_DASH = re.compile(r"^[-\u2010-\u2015](?!\d)\s*")  # likewise, at the start of a line
_NAME = re.compile(r"(?P<name>[^\W\d_][\w .'-]{0,30}?) ?(?:\[[^\[\]]*\])?(?::(?:\s|$)|\uff1a)")
_SOUND = re.compile(r"\(([^()]*)\)|\[([^\[\]]*)\]|\uff08([^\uff08\uff09]*)\uff09|^\*(.*)\*$", re.M)
_SONG_MARK = re.compile(r"[\u2669-\u266c\U0001f3b5\U0001f3b6]|(?<!\S)#+(?!\S)")
_TAG = re.compile(r"\[[^\[\]]*\]")


def speech_segments(cues: list[Segment], notes: Counter[str]) -> list[Segment]:
    """Return a segment for each stretch of speech, in order of time, and then the faulty cues.

    `notes` counts the cues that each rule changed.
    """
    faulty = [cue for cue in cues if cue.fault]
    cues = sorted((cue for cue in cues if cue.text and not cue.fault), key=lambda cue: cue.start)
    if _is_rolling(cues):
        notes["files of rolling captions, whose repeated lines are dropped"] += 1
        cues = _unroll(cues)

    speech = []
    for cue in _remove_marks(cues, notes):
        if any(character.isalnum() for character in _TAG.sub("", cue.text)):
            speech.append(cue)
        else:
            faulty.append(cue._replace(fault="the cue has no speech", spare=True))
    return _end_overlaps(_join_simultaneous(speech), notes) + faulty


def _repeated_characters(previous: Segment, cue: Segment) -> int:
    """Count the characters at the start of `cue` that repeat the last lines of `previous`."""
    lines = previous.text.split("\n")[-_MAX_ROLLED_LINES:]
    for first in range(len(lines)):
        shown = "\n".join(lines[first:])
        following = cue.text[len(shown) : len(shown) + 1].strip()
        if cue.text.startswith(shown) and (not following or is_unspaced(following)):
            return len(shown)
    return 0


def _is_rolling(cues: list[Segment]) -> bool:
    """Tell whether at least half of the cues repeat the one before, in a way that speech does not.

    A speaker may say "no" twice. A rolling caption adds a line to it, holds it for an instant, or
    grows word by word.
    """
    repeats = 0
    rolled = 0
    grown = 0
    for previous, cue in pairwise(cues):
        repeated = _repeated_characters(previous, cue)
        if not repeated:
            continue
        repeats += 1
        added = cue.text[repeated:]
        if added.startswith("\n") or cue.end - cue.start <= _MAX_HOLD_SECONDS:
            rolled += 1
        elif added and cue.start - previous.end <= _TOLERANCE_SECONDS:
            grown += 1
    return 2 * repeats >= len(cues) - 1 and (rolled > 0 or grown > 1)


def _unroll(cues: list[Segment]) -> list[Segment]:
    """Keep each line once. A cue that starts no new line lengthens the segment before it."""
    segments = cues[:1]
    for previous, cue in pairwise(cues):
        repeated = _repeated_characters(previous, cue)
        added = cue.text[repeated:]
        if not repeated or added.startswith("\n"):
            segments.append(cue._replace(text=added.strip()))
            continue
        last = segments[-1]
        if added or cue.start - last.end <= _TOLERANCE_SECONDS:
            segments[-1] = last._replace(end=max(last.end, cue.end), text=last.text + added)
    return segments


def _remove_marks(cues: list[Segment], notes: Counter[str]) -> list[Segment]:
    """Remove the marks for turns, names and songs, and write each sound as a `[tag]`.

    Names give the speakers only if every cue has one. Otherwise one voice would be both named and
    unknown, and could get into two sets.
    """
    named_cues = sum(_match_name(cue.text.lstrip(">- ")) is not None for cue in cues)
    most_are_named = named_cues > max(1, len(cues) / 2)
    cleaned = []
    names_by_cue = []
    for cue in cues:
        text = _SOUND.sub(_sound_tag, _SONG_MARK.sub(" ", cue.text))
        if text.count("[") > cue.text.count("["):
            notes["cues with words in parentheses, which are taken for a sound"] += 1
        turns = _split_turns(text, most_are_named, notes)
        names_by_cue.append({name for name, _ in turns if name})
        spoken = join_written(" ".join(words.split()) for _, words in turns)
        cleaned.append(cue._replace(text=spoken))
    if not all(names_by_cue):
        return cleaned
    return [
        cue._replace(speaker=cue.speaker or names.pop()) if len(names) == 1 else cue
        for cue, names in zip(cleaned, names_by_cue, strict=True)
    ]


def _sound_tag(sound: re.Match[str]) -> str:
    """Write a sound as a tag, so that `text.tags` and the rule for `[inaudible]` apply to it."""
    description = "".join(sound.groups("")).replace("[", " ").replace("]", " ")
    description = " ".join(description.split())[:_MAX_TAG_CHARACTERS]
    return f"[{description}]" if description else " "


def _match_name(line: str) -> re.Match[str] | None:
    """Match a few capitalised words and a colon at the start of a line."""
    label = _NAME.match(line)
    if not label:
        return None
    words = label["name"].split()
    if len(words) > _MAX_NAME_WORDS or words[0][0].islower() or words[-1][0].islower():
        return None
    return label


def _split_turns(text: str, most_are_named: bool, notes: Counter[str]) -> list[tuple[str, str]]:
    """Return the name, or "", and the words of each line of a cue, and of each turn after `>>`."""
    turns = []
    for line in text.split("\n"):
        first_turn, *marked_turns = _TURN_MARK.split(_DASH.sub("", line.strip()))
        turns.append(_split_name(first_turn, most_are_named, notes))
        turns += [_split_name(turn.strip(), True, notes) for turn in marked_turns]
    return turns


def _split_name(turn: str, expect_name: bool, notes: Counter[str]) -> tuple[str, str]:
    """Split a turn into its speaker's name, or "", and its words.

    Speech can have a colon too, as in "Listen: go". So unless a name is expected, it must be in
    capitals that the rest is not in.
    """
    label = _match_name(turn)
    if not label:
        return "", turn
    words = turn[label.end() :]
    stands_out = label["name"].isupper() and not words.isupper()
    if expect_name or stands_out:
        notes["speakers' names that are removed from cues"] += 1
        return label["name"], words
    notes["cues that start with a word and a colon, which is taken for speech"] += 1
    return "", turn


def _are_different_speakers(first: Segment, second: Segment) -> bool:
    return bool(first.speaker and second.speaker and first.speaker != second.speaker)


def _join_simultaneous(cues: list[Segment]) -> list[Segment]:
    """Join cues that start together, as when each line of a caption is a cue of its own."""
    joined = cues[:1]
    for cue in cues[1:]:
        last = joined[-1]
        if cue.start != last.start or cue.end <= cue.start:
            joined.append(cue)
            continue
        text = last.text if cue.text == last.text else join_written([last.text, cue.text])
        speaker = last.speaker if cue.speaker == last.speaker else ""
        joined[-1] = last._replace(end=max(last.end, cue.end), text=text, speaker=speaker)
    return joined


def _end_overlaps(cues: list[Segment], notes: Counter[str]) -> list[Segment]:
    """End each cue where the next starts, so that no clip holds speech that its text lacks.

    Where a cue outlasts the next, or two named speakers talk at once, cutting would lose its own
    words. Such a cue is left out.
    """
    segments = []
    for cue, following in pairwise(cues):
        overlap = cue.end - following.start
        if overlap <= 0 or following.end <= following.start:
            segments.append(cue)
            continue
        outlasts = cue.end - following.end > _TOLERANCE_SECONDS
        talk_at_once = _are_different_speakers(cue, following) and overlap > _TOLERANCE_SECONDS
        if outlasts or talk_at_once:
            reason = f"the cue at {following.where} is spoken during it"
            segments.append(cue._replace(fault=reason, spare=True))
        else:
            notes["overlapping cues that are ended where the next starts"] += 1
            segments.append(cue._replace(end=following.start))
    return segments + cues[-1:]
