"""Finding the words of the training clips, making new clips from them, and the frame loss."""

from collections import Counter
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

from asrlab import AsrlabError
from asrlab.audio.config import AugmentConfig
from asrlab.core.machine import MachineConfig
from asrlab.data.alignments import Alignment, read_alignments
from asrlab.data.audio_cache import AudioCache
from asrlab.data.dataset import AudioReader
from asrlab.data.examples import Example
from asrlab.data.manifest import Utterance, write_manifest
from asrlab.data.splicing import Splicer
from asrlab.models.frame_loss import NO_STATE
from asrlab.models.frame_states import FrameStates
from asrlab.nn.masks import valid_mask
from asrlab.project.recipes import compose
from asrlab.stages import align, paths
from asrlab.stages.job import Job
from asrlab.stages.params import parse_entries, parse_params
from asrlab.text.espeak import espeak
from asrlab.training.aligner import Aligner, best_path
from forms import build, random_batch
from helpers import read_rows

TEXTS = {"ann": ["a b c", "a a d", "a e"], "bob": ["f g h", "f i"]}
RATE = 100


def test_the_best_path_is_that_of_brute_force():
    text = Aligner("ab").text_graph([["a"], ["b"]])
    states = text.states
    rng = np.random.default_rng(0)
    needed = set(np.flatnonzero(states))
    for frames in [6, 7, 8] * 3:
        scores = rng.normal(size=(frames, 7)).astype(np.float32)
        walks = (np.cumsum(moves) for moves in product(range(3), repeat=frames))
        valid = [walk for walk in walks if walk[-1] < len(states) and needed <= set(walk)]
        best = max(valid, key=lambda walk: scores[range(frames), states[walk]].sum())
        assert best_path(scores, text).tolist() == best.tolist()
    assert not len(best_path(scores[:5], text))


@pytest.mark.parametrize("source", ["espeak", "none"])
def test_words_are_found_where_they_were_put(corpus, source):
    """Words spoken one by one, with and without pauses between them."""
    corpus.mkdir()
    rng = np.random.default_rng(0)
    rate = espeak().rate
    clips = []
    truth = {}
    spoken = {}
    for word in ("left", "stop", "nine", "open", "yellow", "music"):
        samples = np.frombuffer(espeak().speak(word, "en-us+m1", 150, 50, 0), np.int16) / 32768
        loud = np.flatnonzero(np.abs(samples) > 0.005)
        spoken[word] = samples[loud[0] : loud[-1]]
    for key in map(str, range(25)):
        words = rng.choice(list(spoken), 3, replace=False)
        pauses = [np.zeros(rng.choice([0, rate // 4])) for _ in words]
        parts = [np.zeros(rate // 4)]
        parts += [x for pair in zip(map(spoken.get, words), pauses, strict=True) for x in pair]
        truth[key] = np.cumsum([*map(len, parts)])[:-1].reshape(-1, 2) / rate
        samples = np.concatenate(parts)
        soundfile.write(corpus / f"{key}.wav", samples + rng.normal(0, 1e-3, len(samples)), rate)
        clips.append(Utterance(key, f"{key}.wav", " ".join(words), "", None, len(samples) / rate))
    clips.append(Utterance("too long", "0.wav", "music " * 99, "", duration=clips[0].duration))
    write_manifest(paths.manifest("train"), [*clips, Utterance("silent", "0.wav", "", "")])
    params = {"align": True, "sample_rate": 16000, "text": {}}
    params["phones"] = {"source": source}
    align.run(Job("align", {}, params, "", Path(), corpus, Path(), MachineConfig()))
    found = read_alignments(paths.ALIGNMENTS)
    assert list(found) == list(truth)
    errors = np.abs([truth[key] - found[key].words for key in truth])
    # A frame's window and derivatives reach 53 ms either way, so a word beside a pause grows.
    assert errors.max() < 0.053
    for words, states, _ in found.values():
        assert (states > 0).sum() == round(100 * sum(end - start for start, end in words))


def label(text, pronunciations=()):
    return {"text": text}, {"text": [*map(ord, text.split())]}


def aligned(examples):
    """Return alignments in which word k starts at second k + 1, and each state is a sample."""
    return {
        clip.id: Alignment([(k, k + 1) for k in range(1, int(clip.duration) - 1)], samples_of(clip))
        for clip in (example.utterance for example in examples)
    }


def make_splicer(fits=lambda word: True, **settings):
    clips = [
        Utterance(text, "", text, speaker, None, len(text.split()) + 2.0, text)
        for speaker, texts in TEXTS.items()
        for text in texts
    ]
    examples = [Example(clip, *label(clip.text)) for clip in clips]
    config = AugmentConfig(**{"splice_share": 1.0} | settings)
    return Splicer(examples, aligned(examples), config, label, lambda w: [*map(fits, w)]), examples


def words_of(parts):
    return [word for part in parts for word in part.references["text"].split()]


def samples_of(clip):
    """Return a second for each word, whose samples are its letter's code, between silences."""
    return np.repeat([0, *map(ord, clip.text.split()), 0], RATE).astype(np.float32)


class Reader(AudioReader):
    load = staticmethod(samples_of)


def test_a_spliced_clip_has_the_audio_of_its_text_with_and_without_the_cache(tmp_path):
    splicer, examples = make_splicer()
    cache = AudioCache(tmp_path, [e.utterance for e in examples], RATE, samples_of, 1)
    texts = set()
    for seed, example in product(range(20), examples):
        parts = splicer.draw(example, seed)
        request = [([part.audio for part in parts], 0)]
        samples = Reader(Path(), RATE).read_batch(request).samples[0]
        assert samples.equal(AudioReader(Path(), RATE, cache=cache).read_batch(request).samples[0])
        assert len(samples) == round(RATE * sum(part.audio.duration for part in parts))
        assert [chr(int(x)) for x in samples[samples > 0][::RATE]] == words_of(parts)
        assert parts == splicer.draw(example, seed)
        texts.add(tuple(words_of(parts)))
    assert len(texts) > 30


@pytest.mark.parametrize("speed", [1, 2])
def test_each_frame_has_the_state_of_its_audio(speed):
    splicer, examples = make_splicer()
    rows = [[*splicer.draw(example, 1), examples[0]] for example in examples]
    request = [([part.audio for part in parts], 0) for parts in rows]
    samples, lengths, _ = Reader(Path(), RATE).read_batch(request)
    samples = samples[:, ::speed]
    lengths = lengths // speed
    wanted = samples.masked_fill(~valid_mask(lengths, samples.shape[1]), NO_STATE).long()
    states = FrameStates(aligned(examples))
    assert states.pad(rows, lengths.tolist(), samples.shape[1]).equal(wanted)
    assert (FrameStates({}).pad(rows, lengths.tolist(), 2000) == NO_STATE).all()
    assert states.classes == ord("i") + 1


def test_the_frame_loss_is_the_cross_entropy_of_each_frame_s_middle():
    model = build("conformer_ctc", changes={"frame_weight": 0.5}).eval()
    batch = random_batch([60, 31], ["text"])
    states = torch.randint(1, 160, (2, 60))
    states[0, 10:20] = NO_STATE
    encoded = model.encode_batch(batch)
    log_probs = model.frame_head.log_probs(encoded.middle)
    frames = [(i, t) for i, length in enumerate(encoded.lengths) for t in range(length)]
    middles = states[:, 3::4]
    chosen = [log_probs[i, t, middles[i, t]] for i, t in frames if middles[i, t] != NO_STATE]
    added = model(replace(batch, states=states)).total - model(batch).total
    torch.testing.assert_close(added, -0.5 * sum(chosen) / 2)


@pytest.mark.parametrize("key", ["augment.splice_share", "models.conformer_ctc.frame_weight"])
def test_what_needs_alignments_asks_for_them(key):
    with pytest.raises(AsrlabError, match=r"align to (be )?true"):
        parse_entries(parse_params(compose("default", [f"{key}=0.5"])))


def test_each_setting_does_what_it_says():
    def draws(**settings):
        splicer, examples = make_splicer(**settings)
        return [splicer.draw(examples[0], seed) for seed in range(1000)]

    def counts(**settings):
        return Counter(
            word for parts in draws(splice_words=1, **settings) for word in words_of(parts)
        )

    untouched = [parts[0].excerpt is None for parts in draws(splice_share=0.3)]
    assert np.mean(untouched) == pytest.approx(0.7, abs=0.05)
    assert set(counts(splice_same_speaker=1)) == set("abcde")
    assert set(counts(splice_same_speaker=0)) == set("abcdefghi")
    assert "b" not in counts(fits=lambda word: word.references["text"] != "b")
    for balance, ratio in ((0, 4), (0.5, 2), (1, 1)):
        found = counts(splice_same_speaker=1, splice_balance=balance)
        assert found["a"] / found["b"] == pytest.approx(ratio, rel=0.2)
    assert {len(words_of(parts)) for parts in draws(splice_words=1)} == {3}
    assert {len(words_of(parts)) for parts in draws(splice_words=3)} == {3, 4, 5}


def test_no_word_to_splice_is_an_error():
    with pytest.raises(AsrlabError, match="splice_share: no training word"):
        make_splicer(fits=lambda word: False)


@pytest.mark.slow
def test_splicing_in_the_pipeline_uses_training_clips_alone(finished):
    project = finished()
    plain = (project / "results/train/model.safetensors").read_bytes()
    project.set("align=true", "augment.splice_share=0.5", "models.conformer_ctc.frame_weight=0.1")
    assert project.executed("snakemake --cores all train") == {"align", "train"}
    aligned, train = (read_rows(project / f"data/{d}/train.jsonl") for d in ("align", "manifests"))
    assert [row["id"] for row in aligned] == [row["id"] for row in train]
    assert (project / "results/train/model.safetensors").read_bytes() != plain
