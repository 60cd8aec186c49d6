"""A tiny Whisper with random weights, as a checkpoint of `transformers` and as a bundle."""

import json

import numpy as np
import torch

from asrlab.audio.config import FeatureConfig
from asrlab.models.base import build_model
from asrlab.models.config import family_config, resolve_family
from asrlab.models.whisper.tokenizer import BYTE_CHARACTERS
from asrlab.nn.weights import write_weights
from asrlab.runtime.bundle import CONFIG_FILE, WEIGHTS_FILE, BundleConfig

LANGUAGES = ["en", "nl", "fr"]
MERGES = [("Ġ", "g"), ("Ġg", "o"), ("Ġ", "l"), ("e", "f"), ("Ġl", "ef"), ("Ġlef", "t"), ("Ġ", "t")]
_CONTROLS = ["translate", "transcribe", "startoflm", "startofprev", "nospeech", "notimestamps"]


def bursts(length):
    """Return babble with no pause in it, which the voice detector takes for clear speech."""
    rng = np.random.default_rng(length)
    times = np.arange(length) / 16000

    def glide(low, high):
        knots = np.arange(0, length / 16000 + 0.2, 0.12)
        return np.interp(times, knots, rng.uniform(low, high, len(knots)))

    pitch = glide(105, 140)
    formants = [glide(300, 750), glide(950, 2100), glide(2400, 2900)]
    phase = 2 * np.pi * np.cumsum(pitch) / 16000
    voice = rng.normal(0, 0.01, length)
    for harmonic in range(1, 28):
        gain = sum(1 / (1 + ((harmonic * pitch - centre) / 90) ** 2) for centre in formants)
        voice += gain / harmonic**0.7 * np.sin(harmonic * phase)
    return (0.3 * voice * (0.1 + np.sin(np.arange(length) / 700) ** 2)).astype(np.float32)


def write_tiny_whisper(
    folder, seconds=30, width=32, multilingual=True, seed=0, init_std=0.02, max_tokens=448
):
    """Write the checkpoint of a model whose window lasts `seconds`, and return `folder`.

    With an `init_std` of about 0.3, its random texts depend on the audio.
    """
    import transformers

    transformers.logging.disable_progress_bar()
    frames = 50 * seconds
    text = [*BYTE_CHARACTERS, *("".join(pair) for pair in MERGES)]
    names = ["endoftext", "startoftranscript", *LANGUAGES, *_CONTROLS]
    tokens = [*text, *(f"<|{name}|>" for name in names)]
    ids = {name: len(text) + index for index, name in enumerate(names)}
    shared = {
        "decoder_start_token_id": ids["startoftranscript"],
        **dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"], ids["endoftext"]),
    }
    sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 2 * width}
    config = transformers.WhisperConfig(
        vocab_size=len(tokens) + frames + 1,
        d_model=width,
        max_source_positions=frames,
        max_target_positions=max_tokens,
        init_std=init_std,
        begin_suppress_tokens=None,
        **{f"{part}_{key}": size for part in ("encoder", "decoder") for key, size in sizes.items()},
        **shared,
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        transformers.WhisperForConditionalGeneration(config).save_pretrained(folder)
    generation = shared | {
        "max_length": max_tokens,
        "suppress_tokens": [*b"#()[]", *range(ids["startoftranscript"], ids["notimestamps"])],
        "begin_suppress_tokens": [ord(" "), ids["endoftext"]],
        "no_timestamps_token_id": ids["notimestamps"],
        "prev_sot_token_id": ids["startofprev"],
        "max_initial_timestamp_index": 50,
        "alignment_heads": [[1, 0], [1, 1]],
        "is_multilingual": multilingual,
    }
    if multilingual:
        generation["lang_to_id"] = {f"<|{code}|>": ids[code] for code in LANGUAGES}
        generation["task_to_id"] = {task: ids[task] for task in ("translate", "transcribe")}
    (folder / "generation_config.json").write_text(json.dumps(generation))
    vocab = {token: index for index, token in enumerate(tokens[: len(text) + 1])}
    tokenizer = transformers.WhisperTokenizer(vocab=vocab, merges=MERGES)
    tokenizer.add_tokens(tokens[len(vocab) :], special_tokens=True)
    tokenizer.save_pretrained(folder)
    transformers.WhisperFeatureExtractor(chunk_length=seconds).save_pretrained(folder)
    return folder


def load_whisper(checkpoint, **settings):
    """Return the family's model, in evaluation mode, with the weights of a checkpoint's folder."""
    config = family_config("whisper", {"lora": {"rank": 0}} | settings)
    config, features, _ = resolve_family(config, FeatureConfig(), 16000, checkpoint)
    model = build_model("whisper", config, features.mels, {"text": len(config.tokenizer())})
    model.load_checkpoint(checkpoint, {})
    return model.eval()


def write_whisper_bundle(model, folder):
    """Write the two files that `Recognizer.load` needs of a Whisper model, and return `folder`."""
    features, _ = model.config.audio(FeatureConfig(), 16000)
    settings = model.config.model_dump()
    config = BundleConfig(model="whisper", model_settings=settings, features=features)
    write_weights(folder / WEIGHTS_FILE, model.state_dict())
    (folder / CONFIG_FILE).write_text(config.model_dump_json())
    return folder
