"""A model that gives phones, through `Recognizer`: words, times, streams, alignment and export."""

from dataclasses import replace

import numpy as np
import pytest

from asrlab import Recognizer
from asrlab.audio.config import FeatureConfig
from asrlab.core.errors import AsrlabError
from asrlab.export.folder import export_bundle
from asrlab.lm.arpa import write_arpa
from asrlab.lm.config import LmConfig
from asrlab.lm.estimate import estimate
from asrlab.lm.model import build_language_model
from asrlab.nn.weights import read_weights
from asrlab.project.snapshot import bundle_checkpoint
from asrlab.runtime.acoustic import AcousticModel
from asrlab.runtime.bundle import read_bundle, write_bundle
from asrlab.runtime.engine import Engine
from asrlab.runtime.tuning import EncodedSet, tune_search
from asrlab.search import lexicon
from asrlab.search.interface.network import ArrayClip, CtcScores
from asrlab.text.lexicon import write_lexicon
from asrlab.text.normalize import TextConfig
from asrlab.text.phones import PhoneConfig, Phonemizer
from asrlab.text.vocab import PHONE_FILE, TEXT_FILE, Vocabulary
from asrlab.training.checkpoint import PARTS, RunState, save_checkpoint
from helpers import join_clips, packets
from untrained import untrained_bundle

# With these espeak can also say "seem" and "seam", which the lexicon does not list.
PHONES = Vocabulary("phone", ["<blank>", "m", "iː", "s"])
SENTENCES = ["me see", "see me", "see me see", "sea"]


@pytest.fixture(scope="module")
def sound(speech):
    return join_clips(speech, pause=0)[0][2500:32000]


def write_lm(path, sentences):
    write_arpa(path, estimate([sentence.split() for sentence in sentences], LmConfig()))
    return path


def phone_bundle(form, sound, folder, changes=None):
    """Write a bundle with random weights, whose text head or phone head gives `PHONES`."""
    bundle = read_bundle(untrained_bundle(form, FeatureConfig(), sound, folder, changes))
    has_phone_head = "phone" in bundle.config.heads
    PHONES.save(bundle.vocab / (PHONE_FILE if has_phone_head else TEXT_FILE))
    (folder / "lexicon").mkdir()
    write_lexicon(folder / "lexicon", Phonemizer(PhoneConfig(), TextConfig()), [])
    entries = "me\tm iː\tm\nsea\ts iː\nsee\ts iː\n"
    (folder / "lexicon/lexicon.tsv").write_text(entries, encoding="utf-8")
    settings = {"decoders": ["lexicon"], "vocab_unit": "word" if has_phone_head else "phone"}
    config = bundle.config.model_copy(update=settings)
    lm = write_lm(folder / "lm.arpa", SENTENCES)
    write_bundle(
        folder / "model", replace(bundle, config=config, lm=lm, lexicon=folder / "lexicon")
    )
    return folder / "model"


@pytest.fixture(scope="module")
def model(sound, tmp_path_factory):
    one_layer = {"body": [{}], "convolutions": 1}
    return phone_bundle("jasper", sound, tmp_path_factory.mktemp("phones"), one_layer)


def scores_of(frames):
    """Return an encoded clip whose frames are sure of these phones, with - for the blank."""
    labels = [0 if phone == "-" else PHONES.tokens.index(phone) for phone in frames.split()]
    scores = np.log(np.where(np.eye(len(PHONES))[labels], 0.9, 1e-5), dtype=np.float32)
    return ArrayClip(scores, {"text": CtcScores(scores, np.arange(len(labels)))})


@pytest.fixture
def hear(monkeypatch):
    """`hear(frames)` makes every model give `scores_of(frames)` for any audio."""

    def patch(frames):
        monkeypatch.setattr(AcousticModel, "encode", lambda *_: [scores_of(frames)])

    return patch


def frames_of(words, recognizer):
    step = recognizer._engine.acoustic.frame_seconds
    return [(word.text, round(word.start / step), round(word.end / step)) for word in words]


def test_words_have_times_confidences_and_homophones(model, sound, hear):
    hear("- s iː iː - - m - - s - iː -")
    recognizer = Recognizer.load(model)
    result = recognizer.transcribe(sound, nbest=3)
    assert frames_of(result.words, recognizer) == [("see", 1, 4), ("me", 6, 7), ("see", 9, 12)]
    assert [word.confidence for word in result.words] == [0.9] * 3
    assert result.phones == "s iː m s iː"
    assert result.nbest[0][0] == result == "see me see"
    assert {text for text, _ in result.nbest[1:]} == {"sea me see", "see me sea"}


def test_alignment_picks_variants_and_places_unknown_words(model, sound, hear):
    hear("- m - - - - s iː - m iː - s -")
    recognizer = Recognizer.load(model)
    words = recognizer.align(sound, "Me, sea me 好").words
    wanted = [("me", 1, 2), ("sea", 6, 8), ("me", 9, 11), ("好", 12, 13)]
    assert frames_of(words, recognizer) == wanted
    assert [word.confidence for word in words] == [0.9, 0.9, 0.9, 0]


def test_an_export_recognises_new_words(model, sound, hear, tmp_path):
    export = tmp_path / "export"
    export_bundle(model, export)
    wanted, found = (Recognizer.load(side).transcribe(sound) for side in (model, export))
    assert found == wanted != ""

    hear("m iː - s iː m -")
    assert Recognizer.load(export).transcribe(sound) == "me see me"
    assert Recognizer.load(export, hotwords=["Seam"]).transcribe(sound) == "me seam"
    lm = write_lm(tmp_path / "new.arpa", [*SENTENCES, "me seem", "me seem"])
    assert Recognizer.load(export, lm=lm).transcribe(sound) == "me seem"


@pytest.mark.parametrize(
    ("form", "changes"), [("u2", None), ("conformer_ctc-phones", {"stream_frames": 8})]
)
def test_a_stream_ends_in_the_offline_result(form, changes, sound, tmp_path):
    recognizer = Recognizer.load(
        phone_bundle(form, sound, tmp_path, changes), size=20, word_bonus=20.0
    )
    engine = recognizer._engine
    stream = recognizer.stream(chunk=8, endpoint_seconds=None)
    partials = [result for packet in packets(sound, 0) for result in stream.feed(packet)]
    final = stream.finish()[-1]
    (offline,) = engine.decode(engine.acoustic.encode([sound], 8), [sound])
    assert final == offline != ""
    assert [word.start for word in final.words] == [word.start for word in offline.words]
    assert partials
    assert all([word.text for word in partial.words] == partial.split() for partial in partials)


def test_tuning_finds_the_penalty_that_restores_a_weak_phone(model):
    """The phone is inside a word, so no word bonus can restore it."""
    clip = scores_of("s iː - - s iː")
    clip.ctc_scores("text").log_probs[2, :2] = np.log([0.68, 0.32])
    lm = build_language_model(estimate([["see", "seem"]], LmConfig()))
    engine = Engine(AcousticModel(read_bundle(model), "cpu"), "lexicon", lm)
    result = tune_search(engine, EncodedSet([[clip]], ["seem see"]), lexicon.Config(lm_weight=0.0))
    assert result["tried"][0]["wer"] == 50
    assert result["tried"][-1] == {"lm_weight": 0, "word_bonus": 0, "blank_penalty": 1, "wer": 0}
    assert result["blank_penalty"] == 1


def test_what_cannot_give_words_is_refused(model, sound, tmp_path):
    for decoder in ("beam", "greedy", "ctc_greedy"):
        with pytest.raises(AsrlabError, match=r"cannot make words of phones.*can use: lexicon$"):
            Recognizer.load(model, decoder=decoder)
    with pytest.raises(AsrlabError, match="no pronunciation in the model's phones for 好"):
        Recognizer.load(model, hotwords=["see 好"])
    write_bundle(tmp_path / "bare", replace(read_bundle(model), lexicon=None))
    with pytest.raises(AsrlabError, match="has no lexicon"):
        Recognizer.load(tmp_path / "bare")
    spelling = untrained_bundle("jasper", FeatureConfig(), sound, tmp_path)
    with pytest.raises(AsrlabError, match="needs a model that gives phones"):
        Recognizer.load(spelling, decoder="lexicon")


def checkpoint_of(model, folder):
    """Write a checkpoint with the weights of a bundle, and return its path."""
    bundle = replace(read_bundle(model), lm=None, lexicon=None)
    write_bundle(folder / PARTS, bundle, with_weights=False)
    path = folder / "step.safetensors"
    save_checkpoint(path, {"model": read_weights(bundle.weights)}, RunState())
    return path


def test_a_checkpoint_s_bundle_lists_only_searches_that_suit_it(model, sound, hear, tmp_path):
    files = (model / "lm.arpa", model / "lexicon")
    checkpoint = checkpoint_of(model, tmp_path / "phones")
    bundle_checkpoint(checkpoint, tmp_path / "whole", *files)
    assert read_bundle(tmp_path / "whole").config.decoders == ["lexicon"]
    hear("m iː - s iː -")
    assert Recognizer.load(tmp_path / "whole").transcribe(sound) == "me see"

    bundle_checkpoint(checkpoint, tmp_path / "bare", None)
    with pytest.raises(AsrlabError, match="give `asrlab bundle` a --lexicon"):
        Recognizer.load(tmp_path / "bare")
    spelling = untrained_bundle("jasper", FeatureConfig(), sound, tmp_path)
    with pytest.raises(AsrlabError, match="--lexicon needs a model that gives phones"):
        bundle_checkpoint(checkpoint_of(spelling, tmp_path / "letters"), tmp_path / "no", *files)
