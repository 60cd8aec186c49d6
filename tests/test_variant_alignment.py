"""The aligner's choice among pronunciations, and the phone targets that follow from it."""

from itertools import combinations, product
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile

from asrlab.audio.config import AugmentConfig
from asrlab.data.alignments import Alignment, read_alignments, write_alignments
from asrlab.data.examples import TrainingItem
from asrlab.data.manifest import Utterance, write_manifest
from asrlab.data.splicing import Splicer
from asrlab.models.heads import PhoneOnlyHead
from asrlab.models.preparation import BatchPreparer
from asrlab.text.estimate import VocabConfig, estimate_vocabulary
from asrlab.text.normalize import TextConfig
from asrlab.text.phones import PhoneConfig, Phonemizer
from asrlab.training.aligner import Aligner, best_path, phone_durations
from asrlab.training.corpus_alignment import align_clips
from asrlab.training.labelling import Labeller

RATE = 16000
TONES = {"A": 300, "B": 900, "C": 2000, "D": 4000}  # a phone's frequency, in Hz
LEXICON = {"ab": ["A B"], "cd": ["C D"], "db": ["D B"], "x": ["A D", "C", "B C A"]}


def all_paths(words, frames):
    """Yield the variants and each frame's state, for each way to say words of phones a to c."""
    for variants in product(*(range(len(word)) for word in words)):
        for pauses in product([[], [0]], repeat=len(words) + 1):
            states = list(pauses[0])
            for word, variant, pause in zip(words, variants, pauses[1:], strict=True):
                states += [3 * "abc".index(phone) + n for phone in word[variant] for n in (1, 2, 3)]
                states += pause
            for cuts in combinations(range(1, frames), len(states) - 1):
                yield variants, np.repeat(states, np.diff([0, *cuts, frames]))


def test_the_best_path_among_variants_is_that_of_brute_force():
    words = [["ab", "c", "a"], ["b", "ca"]]
    text = Aligner("abc").text_graph(words)
    rng = np.random.default_rng(0)
    picked = set()
    for frames in (6, 9, 14):
        choices, paths = zip(*all_paths(words, frames), strict=True)
        paths = np.array(paths)
        for _ in range(80):
            scores = rng.normal(size=(frames, 10)).astype(np.float32)
            best = scores[range(frames), paths].sum(axis=1).argmax()
            path = best_path(scores, text)
            assert text.states[path].tolist() == paths[best].tolist()
            for word, variant in enumerate(choices[best]):
                assert set(text.variants[path][text.words[path] == word]) == {variant}
            picked.add(choices[best])
    assert len(picked) == 6
    assert not len(best_path(scores[:5], text))


def lexicon_config(folder, **settings):
    lines = [f"{word} {phones}\n" for word, variants in LEXICON.items() for phones in variants]
    (folder / "words.dic").write_text("".join(lines))
    return PhoneConfig(source="lexicon", lexicon_file="words.dic", **settings)


def test_the_variant_that_was_spoken_is_found_and_stored(tmp_path):
    """Phones are tones, and a word is said in any of its ways."""
    rng = np.random.default_rng(0)
    times = np.arange(RATE // 8) / RATE
    pause = np.zeros(RATE // 5)
    clips = []
    truth = {}
    for key in map(str, range(20)):
        words = rng.permutation(list(LEXICON))
        truth[key] = tuple(str(rng.choice(LEXICON[word])) for word in words)
        phones = " ".join(truth[key]).split()
        tones = [0.3 * np.sin(2 * np.pi * TONES[phone] * times) for phone in phones]
        samples = np.concatenate([pause, *tones, pause])
        soundfile.write(tmp_path / f"{key}.wav", samples + rng.normal(0, 1e-2, len(samples)), RATE)
        clips.append(Utterance(key, f"{key}.wav", " ".join(words), "", None, len(samples) / RATE))

    def stored_choices(**settings):
        config = lexicon_config(tmp_path, **settings)
        phonemizer = Phonemizer(config, TextConfig(), tmp_path / "words.dic")
        write_alignments(tmp_path / "a.jsonl", align_clips(tmp_path, clips, phonemizer, RATE, 1))
        found = read_alignments(tmp_path / "a.jsonl")
        return {key: alignment.pronunciations for key, alignment in found.items()}

    assert stored_choices(variants="all", word_positions="all") == truth
    assert stored_choices() == dict.fromkeys(truth, ())
    assert "pronunciations" not in (tmp_path / "a.jsonl").read_text()  # as in released files


def test_a_phone_lasts_for_its_three_states_and_a_repeated_one_counts_twice():
    states = np.array([0, 0, 1, 1, 2, 3, 1, 2, 3, 0, 4, 5, 5, 5, 6, 0])
    assert phone_durations(states).tolist() == [4, 3, 5]


@pytest.mark.parametrize(("repeats", "warns"), [(1, False), (5, True)])
def test_texts_that_are_squeezed_into_their_clips_get_a_warning(tmp_path, caplog, repeats, warns):
    times = np.arange(RATE // 6) / RATE
    tones = [0.3 * np.sin(2 * np.pi * frequency * times) for frequency in TONES.values()]
    samples = np.pad(np.concatenate(tones), 800)
    noise = np.random.default_rng(0).normal(0, 1e-2, len(samples))
    soundfile.write(tmp_path / "a.wav", samples + noise, RATE)
    text = " ".join(["ab cd"] * repeats)
    clips = [Utterance(key, "a.wav", text, "", None, len(samples) / RATE) for key in "abcde"]
    phonemizer = Phonemizer(lexicon_config(tmp_path), TextConfig(), tmp_path / "words.dic")
    assert len(list(align_clips(tmp_path, clips, phonemizer, RATE, 1))) == 5
    assert ("alignments are probably wrong" in caplog.text) == warns


def test_whole_spliced_and_joined_clips_have_the_phones_that_were_picked(tmp_path, caplog):
    config = lexicon_config(tmp_path, variants="all", word_positions="final")
    spoken = {"ab x": ("A B", "C"), "x cd x": ("B C A", "C D", "A D")}  # a second for each word
    marked = {"ab x": ["A B_E", "C_E"], "x cd x": ["B C A_E", "C D_E", "A D_E"]}
    clips = [Utterance(text, "", text, "", None, len(text.split()) + 2.0) for text in spoken]
    write_manifest(tmp_path / "train.jsonl", clips)
    alignments = {
        text: Alignment([(k + 1, k + 2) for k in range(len(words))], np.zeros(1, np.int16), words)
        for text, words in spoken.items()
    }
    phonemizer = Phonemizer(config, TextConfig(), tmp_path / "words.dic")
    phone_texts = [*map(phonemizer, spoken), *phonemizer.other_pronunciations(spoken)]
    tokenizers = {"text": estimate_vocabulary(phone_texts, VocabConfig(unit="phone"))}
    labeller = Labeller([PhoneOnlyHead()], tokenizers, TextConfig(), config, tmp_path.joinpath)
    assert labeller.uses_variants
    as_dev = labeller.read_examples(tmp_path / "train.jsonl")
    assert as_dev[0].references == {"text": "A B_E A D_E"}
    examples = labeller.read_examples(tmp_path / "train.jsonl", alignments)
    assert not caplog.records  # no token is outside the vocabulary

    def phones_in_audio(part):
        words = marked[part.utterance.id]
        start, end = part.excerpt[1:] if part.excerpt else (0, np.inf)
        return [phones for k, phones in enumerate(words) if start < k + 1.5 < end]

    augment = AugmentConfig(splice_share=0.8)
    splicer = Splicer(examples, alignments, augment, labeller.label, lambda w: [True] * len(w))
    preparer = BatchPreparer(SimpleNamespace(tokenizers=tokenizers))
    for seed, partners in product(range(30), [[], examples[:1]]):
        parts = [*splicer.draw(examples[1], seed), *partners]
        targets = preparer.item_targets(TrainingItem(parts, seed, 0.0))["text"]
        wanted = " ".join(phones for part in parts for phones in phones_in_audio(part))
        assert tokenizers["text"].decode(targets) == wanted
