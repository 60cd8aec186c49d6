"""How many planted faults `asrlab check --model` ranks first, among 500 clips of real speech.

python benchmarks/suspects.py LibriSpeech/dev-clean-2 MODEL [SEED]
"""

import json
import random
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from asrlab.core.files import read_lines, write_jsonl

CLIPS = 500
FAULTS_OF_A_KIND = 10
FIRST_SUSPECTS = 40


def read_subset(folder: Path) -> dict[Path, list[str]]:
    """Return the words of each clip of a LibriSpeech subset, by its audio file."""
    words_of = {}
    for transcripts in sorted(folder.resolve().rglob("*.trans.txt")):
        for _, line in read_lines(transcripts):
            name, *words = line.split()
            words_of[transcripts.with_name(f"{name}.flac")] = words
    return words_of


def plant_faults(words_of: dict[Path, list[str]], draw: random.Random) -> dict[str, str]:
    """Swap texts in pairs, halve some, and add half as many words again to others.

    Returns the kind of each fault, by the clip's id.
    """
    files = draw.sample(sorted(words_of), 3 * FAULTS_OF_A_KIND)
    swapped, halved, lengthened = files[0::3], files[1::3], files[2::3]
    all_words = [word for words in words_of.values() for word in words]
    for first, second in zip(swapped[0::2], swapped[1::2], strict=True):
        words_of[first], words_of[second] = words_of[second], words_of[first]
    for file in halved:
        del words_of[file][max(1, len(words_of[file]) // 2) :]
    for file in lengthened:
        count = max(1, len(words_of[file]) // 2)
        start = draw.randrange(len(all_words) - count)
        words_of[file] += all_words[start : start + count]
    kinds = {"swapped": swapped, "halved": halved, "lengthened": lengthened}
    return {file.stem: kind for kind, members in kinds.items() for file in members}


def main(subset: str, model: str, seed: str = "0") -> None:
    draw = random.Random(int(seed))
    words_of = dict(draw.sample(list(read_subset(Path(subset)).items()), CLIPS))
    faults = plant_faults(words_of, draw)
    rows = [
        {"id": file.stem, "audio_filepath": str(file), "text": " ".join(words), "split": "dev"}
        for file, words in words_of.items()
    ]
    with tempfile.TemporaryDirectory() as folder:
        listed = Path(folder) / "clips.jsonl"
        write_jsonl(listed, rows)
        command = [sys.executable, "-m", "asrlab", "check", str(listed), "--model", model, "--json"]
        report = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    ranks = {suspect["id"]: rank for rank, suspect in enumerate(report["suspects"], 1)}
    found = Counter(kind for key, kind in faults.items() if ranks.get(key, CLIPS) <= FIRST_SUSPECTS)
    print(f"{found.total()} of {len(faults)} among the first {FIRST_SUSPECTS}: {dict(found)}")
    print("ranks:", sorted(ranks.get(key, CLIPS) for key in faults))


if __name__ == "__main__":
    main(*sys.argv[1:])
