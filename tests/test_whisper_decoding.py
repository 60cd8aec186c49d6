"""Whisper's network and searches, against `transformers` and brute force, on tiny random models."""

import itertools
import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from asrlab import AsrlabError, Recognizer
from asrlab.audio.config import FeatureConfig
from asrlab.data.dataset import pad_samples
from asrlab.export.folder import export_bundle
from asrlab.models.batch import Batch, pad_targets
from asrlab.models.whisper.alignment import monotonic_path
from asrlab.models.whisper.hotwords import HotwordTrie
from asrlab.models.whisper.loops import cut_loop
from asrlab.models.whisper.model import Model
from asrlab.models.whisper.words import group_words
from asrlab.nn.frontend import Frontend
from asrlab.search.interface.windows import WindowBeam, WindowOptions
from tiny_whisper import bursts, load_whisper, write_tiny_whisper, write_whisper_bundle

SECONDS = 4  # of a window
CLIPS = [bursts(length) for length in (30001, 9000, 52000, 160, 41234)]
PLAIN = WindowOptions(no_speech_threshold=None, loop_guard=False)
MAX_TOKENS = 24


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whisper")
    return write_tiny_whisper(folder, SECONDS, init_std=0.3, max_tokens=MAX_TOKENS + 4)


@pytest.fixture(scope="module")
def model(checkpoint):
    return load_whisper(checkpoint)


@pytest.fixture(scope="module")
def tokenizer(model):
    return model.config.tokenizer()


@torch.no_grad()
def encode(model, clips):
    frontend = Frontend(*model.config.audio(FeatureConfig(), 16000), None)
    return model.encode(*frontend(*pad_samples(clips)))


def load_peer(checkpoint, clips):
    """Return the checkpoint's model in `transformers`, and that library's features of `clips`."""
    peer = transformers.WhisperForConditionalGeneration.from_pretrained(checkpoint)
    extractor = transformers.WhisperFeatureExtractor.from_pretrained(checkpoint)
    return peer, extractor(clips, sampling_rate=16000, return_tensors="pt").input_features


def peer_tokens(peer, features, tokenizer, with_times, **options):
    """Return the tokens after the prompt from `generate`, which is also denied special tokens."""
    specials = range(
        tokenizer.end_id + 1, tokenizer.first_time_id if with_times else len(tokenizer)
    )
    rows = peer.generate(
        features,
        return_timestamps=with_times,
        suppress_tokens=[*peer.generation_config.suppress_tokens, *specials],
        force_unique_generate_call=True,
        **options,
    )
    is_kept = (rows < tokenizer.end_id) | (rows >= tokenizer.first_time_id)
    return [row[kept].tolist() for row, kept in zip(rows, is_kept, strict=True)]


def test_the_encoder_equals_that_of_transformers_on_padded_audio(model, checkpoint):
    clips = [*CLIPS, np.zeros(500, np.float32), bursts(SECONDS * 16000 - 200)]
    peer, features = load_peer(checkpoint, clips)
    wanted = peer.model.encoder(features).last_hidden_state
    torch.testing.assert_close(encode(model, clips).frames, wanted, atol=2e-3, rtol=0)


@pytest.mark.parametrize("text", ["Go left, go!", "caf\u00e9  \u4e2d\u6587 \U0001f600", "it's 12"])
def test_the_tokenizer_equals_that_of_transformers(tokenizer, checkpoint, text):
    peer = transformers.AutoTokenizer.from_pretrained(checkpoint)
    spaced = " ".join(text.split())
    assert tokenizer.encode(text) == peer.encode(f" {spaced}", add_special_tokens=False)
    assert (
        tokenizer.decode([tokenizer.start_id, *tokenizer.encode(text), len(tokenizer) - 1])
        == spaced
    )


def test_a_transcript_cannot_hold_special_tokens(tokenizer):
    assert max(tokenizer.encode("<|endoftext|> <|0.00|>")) < tokenizer.end_id


def test_the_loss_equals_that_of_transformers(checkpoint):
    model = load_whisper(checkpoint, language="nl")
    tokenizer = model.config.tokenizer()
    texts = [tokenizer.encode("Go left."), []]
    peer, features = load_peer(checkpoint, CLIPS[:2])
    prompt = [tokenizer.start_id, *tokenizer.prompt_ids]
    wanted = 0
    for row, text in zip(features, texts, strict=True):
        logits = peer(row[None], decoder_input_ids=torch.tensor([prompt + text])).logits[0]
        labels = torch.tensor([*text, tokenizer.end_id])
        wanted += torch.nn.functional.cross_entropy(logits[3:], labels, reduction="sum").item() / 2
    batch = Batch(None, None, pad_targets([{"text": text} for text in texts], "cpu"))
    loss = Model.losses(model, encode(model, CLIPS[:2]), batch).total
    assert loss.item() == pytest.approx(wanted, rel=1e-4)


@pytest.mark.parametrize("with_times", [False, True])
@pytest.mark.parametrize("language", [None, "nl"])
def test_greedy_tokens_equal_those_of_generate(checkpoint, language, with_times):
    model = load_whisper(checkpoint, language=language)
    peer, features = load_peer(checkpoint, CLIPS)
    options = {"language": language, "task": "transcribe", "max_new_tokens": MAX_TOKENS}
    wanted = peer_tokens(peer, features, model.config.tokenizer(), with_times, **options)
    found = model.search_windows(encode(model, CLIPS), PLAIN._replace(time_tokens=with_times))
    assert [nbest[0].tokens for nbest in found] == wanted
    assert len({tuple(tokens) for tokens in wanted}) > 1


@pytest.mark.parametrize("with_times", [False, True])
def test_an_english_only_model_has_no_language_token(tmp_path, with_times):
    write_tiny_whisper(tmp_path, SECONDS, multilingual=False, init_std=0.3, max_tokens=26)
    model = load_whisper(tmp_path)
    peer, features = load_peer(tmp_path, CLIPS)
    wanted = peer_tokens(peer, features, model.config.tokenizer(), with_times, max_new_tokens=24)
    options = PLAIN._replace(time_tokens=with_times, word_times=True)
    found = model.search_windows(encode(model, CLIPS), options)
    assert [nbest[0].tokens for nbest in found] == wanted
    assert found[0][0].window.language == "en"
    with pytest.raises(AsrlabError, match="knows only English"):
        Recognizer.load(tmp_path, language="nl")


def test_the_detected_language_is_that_of_transformers(model, tokenizer, checkpoint):
    peer, features = load_peer(checkpoint, CLIPS)
    wanted = [tokenizer.tokens[token].strip("<|>") for token in peer.detect_language(features)]
    found = model.search_windows(encode(model, CLIPS), PLAIN._replace(word_times=True))
    assert [nbest[0].window.language for nbest in found] == wanted


def with_few_tokens(checkpoint, allowed):
    """Return the model with all tokens of text suppressed but the `allowed`, and the end."""
    end_id = load_whisper(checkpoint).config.tokenizer().end_id
    suppressed = [token for token in range(end_id) if token not in allowed]
    return load_whisper(checkpoint, language="en", generation={"suppress_tokens": suppressed})


def test_a_wide_beam_ranks_all_texts_as_brute_force_does(tmp_path):
    checkpoint = write_tiny_whisper(tmp_path, SECONDS, init_std=0.1, max_tokens=4 + 3)
    letters = [ord("a"), ord("b")]
    model = with_few_tokens(checkpoint, letters)
    tokenizer = model.config.tokenizer()
    peer, features = load_peer(checkpoint, CLIPS[:1])
    units = [*letters, tokenizer.end_id]
    wanted = {}
    for length in (1, 2, 3):  # the longest texts are cut off before their end token
        for text in itertools.product(letters, repeat=length):
            inputs = torch.tensor([[tokenizer.start_id, *tokenizer.prompt_ids, *text]])
            logits = peer(features, decoder_input_ids=inputs).logits[0, 3:, units].detach()
            logits[0, -1] = -torch.inf
            chosen = [units.index(token) for token in (*text, tokenizer.end_id)][:3]
            log_prob = logits.log_softmax(dim=1)[range(len(chosen)), chosen].sum()
            wanted[text] = log_prob.item() / (length + 1)
    options = PLAIN._replace(beam=WindowBeam(20, 100))
    (nbest,) = model.search_windows(encode(model, CLIPS[:1]), options)
    assert {tuple(one.tokens): one.score for one in nbest} == pytest.approx(wanted, abs=1e-4)
    assert [tuple(one.tokens) for one in nbest] == sorted(wanted, key=wanted.get, reverse=True)


@pytest.mark.parametrize("with_times", [False, True])
@pytest.mark.parametrize("beam", [None, WindowBeam(3, 15, ("go",), 1.0)])
def test_a_result_does_not_depend_on_the_batch(checkpoint, beam, with_times):
    model = with_few_tokens(checkpoint, {*b"abcd", 257})  # so that texts end at different steps
    options = WindowOptions(beam, with_times, word_times=True)
    together = model.search_windows(encode(model, CLIPS), options)
    assert len({len(nbest[0].tokens) for nbest in together}) > 1
    for clip, nbest in zip(CLIPS, together, strict=True):
        (alone,) = model.search_windows(encode(model, [clip]), options)
        assert [one.tokens for one in alone] == [one.tokens for one in nbest]
        assert [word[:3] for word in alone[0].window.words] == [
            w[:3] for w in nbest[0].window.words
        ]


def test_a_beam_of_one_is_greedy_search(model):
    encoded = encode(model, CLIPS)
    beam = model.search_windows(encoded, PLAIN._replace(beam=WindowBeam(1, 15)))
    greedy = model.search_windows(encoded, PLAIN)
    assert [nbest[0].tokens for nbest in beam] == [nbest[0].tokens for nbest in greedy]


@pytest.mark.parametrize(
    ("text", "characters"),
    [
        ("go left", 8),
        ("Go left, go left.", 16),
        ("go lefty", 0),
        ("go go left", 8),
        ("go", 0),
        ("to Zed", 4),
        ("to zed", 0),
        ("Zed two", 8),
        ("Zed tw", 4),
        ("a\u4e2d\u6587b", 2),
    ],
)
def test_only_whole_hotwords_keep_their_bonus(tokenizer, text, characters):
    trie = HotwordTrie(tokenizer, ["go left", "Zed", "Zed two", "\u4e2d\u6587"], 1.0)
    _, per_character = trie.follow(trie.root, tokenizer.encode("Zed")[0])  # a lone space
    node, bonus = trie.root, 0
    for token in [*tokenizer.encode(text), tokenizer.end_id]:
        expected_change = trie.changes([node], torch.device("cpu"))[0, token].item()
        node, change = trie.follow(node, token)
        assert change == pytest.approx(expected_change, abs=1e-5)
        bonus += change
    assert bonus == pytest.approx(characters * per_character, abs=1e-5)


def test_a_hotword_is_recognised_as_it_is_written(checkpoint):
    options = {"decoder": "beam", "size": 3, "margin": 100, "hotword_bonus": 75}
    assert "McGo" not in Recognizer.load(checkpoint, **options).transcribe(CLIPS[0])
    assert "McGo" in Recognizer.load(checkpoint, hotwords=["McGo"], **options).transcribe(CLIPS[0])


def test_a_loop_is_cut_after_its_first_round():
    assert cut_loop([7, 8, *[1, 2, 3] * 10, 1], 1, 100) == [7, 8, 1, 2, 3]
    timed = [token for time in range(100, 120, 2) for token in (time, 1, 2, time + 1)]
    assert cut_loop(timed, 1, 100) == [100, 1, 2]


def test_repeats_that_the_clip_has_time_for_and_long_texts_are_no_loops():
    assert cut_loop([1, 2, 3] * 10, 10, 100) is None
    assert cut_loop([*range(90), 5, 5, 5], 1, 100) is None


@pytest.mark.parametrize("beam", [None, WindowBeam(2, 15)])
def test_searches_stop_at_a_loop(tmp_path, beam):
    write_tiny_whisper(tmp_path, SECONDS, max_tokens=68)
    tokenizer = load_whisper(tmp_path).config.tokenizer()
    others = [token for token in range(tokenizer.end_id + 1) if token != ord("a")]
    model = load_whisper(tmp_path, generation={"suppress_tokens": others})
    for guard, length in ((False, 64), (True, 1)):
        options = PLAIN._replace(beam=beam, loop_guard=guard)
        (nbest,) = model.search_windows(encode(model, CLIPS[:1]), options)
        assert nbest[0].tokens == [ord("a")] * length


def test_an_unlikely_text_is_dropped_if_no_speech_is_likely(model, tokenizer, checkpoint):
    peer, features = load_peer(checkpoint, CLIPS[:1])
    logits = peer(features, decoder_input_ids=torch.tensor([[tokenizer.start_id]])).logits
    probability = logits[0, 0].softmax(dim=0)[tokenizer.no_speech_id].item()
    for factor, has_text in ((0.9, False), (1.1, True)):
        options = PLAIN._replace(no_speech_threshold=factor * probability)
        (nbest,) = model.search_windows(encode(model, CLIPS[:1]), options)
        assert bool(nbest[0].tokens) == has_text


@pytest.mark.parametrize(("rows", "frames"), [(1, 3), (3, 2), (4, 7), (5, 8)])
def test_the_monotonic_path_is_the_best_of_all(rows, frames):
    scores = np.random.default_rng(frames).normal(size=(rows, frames)).astype(np.float32)

    def total(starts):
        edges = itertools.pairwise([*starts, frames])
        return sum(row[start:end].sum() for row, (start, end) in zip(scores, edges, strict=True))

    paths = [(0, *later) for later in itertools.combinations(range(1, frames + 1), rows - 1)]
    assert tuple(monotonic_path(scores)) == max(paths, key=total)


def test_words_keep_their_punctuation_and_whole_characters(tokenizer):
    time = tokenizer.first_time_id
    second = tokenizer.encode("\u4e2d\u6587\u3002")
    words = group_words(tokenizer, [time, *tokenizer.encode("go, caf\u00e9"), time, time, *second])
    assert [word.text for word in words] == ["go,", "caf\u00e9", "\u4e2d", "\u6587\u3002"]
    assert [word.starts_segment for word in words] == [True, False, True, False]
    assert [len(word.tokens) - word.spoken_count for word in words] == [1, 0, 0, 3]


def test_shards_and_the_older_tokenizer_files_are_read(model, checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint, tmp_path / "older")
    weights = list(load_file(checkpoint / "model.safetensors").items())
    for shard in (1, 2):
        save_file(dict(weights[shard - 1 :: 2]), folder / f"model-0000{shard}-of-00002.safetensors")
    stored = json.loads((folder / "tokenizer.json").read_text())
    added = {token["content"]: token["id"] for token in stored["added_tokens"]}
    merges = ["#version: 0.2", *map(" ".join, stored["model"]["merges"])]
    (folder / "vocab.json").write_text(json.dumps(stored["model"]["vocab"]))
    (folder / "added_tokens.json").write_text(json.dumps(added))
    (folder / "merges.txt").write_text("\n".join(merges))
    (folder / "tokenizer.json").unlink()
    (folder / "model.safetensors").unlink()
    older = load_whisper(folder)
    assert older.config == model.config
    torch.testing.assert_close(older.state_dict(), model.state_dict())
    (folder / "vocab.json").unlink()
    with pytest.raises(AsrlabError, match=r"has no tokenizer\.json"):
        Recognizer.load(folder)


def test_what_whisper_cannot_do_is_refused(model, checkpoint, tmp_path):
    with pytest.raises(AsrlabError, match="whisper cannot stream"):
        Recognizer.load(checkpoint).stream()
    with pytest.raises(AsrlabError, match="no token for 'de'"):
        Recognizer.load(checkpoint, language="de")
    with pytest.raises(AsrlabError, match="lm: a whisper model takes none"):
        Recognizer.load(checkpoint, decoder="beam", lm=tmp_path / "lm.arpa")
    with pytest.raises(AsrlabError, match="its own language model"):
        Recognizer.load(checkpoint, decoder="beam", lm_weight=0.5)
    with pytest.raises(AsrlabError, match="It can use: beam, greedy"):
        Recognizer.load(checkpoint, decoder="rescore")
    with pytest.raises(AsrlabError, match="has no ONNX export"):
        export_bundle(write_whisper_bundle(model, tmp_path / "bundle"), tmp_path / "export")
