"""Writing a tuned encoder with its CTC layer as the checkpoint that `transformers` loads."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors.torch import save_file
from torch import Tensor

from asrlab.core.errors import AsrlabError
from asrlab.core.files import write_json
from asrlab.models.pretrained.architecture import AUDIO_KEYS, CLASS_PREFIXES, NETWORK_KEYS
from asrlab.models.pretrained.vocabulary import VOCABULARY_FILE
from asrlab.text.tokenizer import Tokenizer
from asrlab.text.vocab import BLANK, UNKNOWN, Vocabulary

_PADDING = "<pad>"  # the CTC blank, in `transformers`
_DELIMITER = "|"  # its token for a space; on loading, it ignores any other


def save_ctc_model(
    folder: Path,
    architecture: Mapping[str, Any],
    encoder: Mapping[str, Tensor],
    head: Mapping[str, Tensor],
    vocabulary: Tokenizer,
) -> None:
    """Write a `Wav2Vec2ForCTC`, `HubertForCTC` or `WavLMForCTC` and its processor to `folder`.

    The weights of `encoder` have the names of `transformers`, and `head` those of a linear layer.
    """
    import transformers

    network = {key: value for key, value in architecture.items() if key in NETWORK_KEYS}
    model_type = network.pop("model_type", "wav2vec2")
    prefix = CLASS_PREFIXES[model_type]
    config = getattr(transformers, f"{prefix}Config")(
        **network,
        architectures=[f"{prefix}ForCTC"],
        vocab_size=len(vocabulary),
        pad_token_id=vocabulary.blank_id,
        bos_token_id=None,
        eos_token_id=None,
        mask_time_prob=0.0,  # any other needs a weight that we do not keep
        dtype="float32",
    )
    config.save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor(
        **{key: architecture[key] for key in AUDIO_KEYS if key in architecture},
        return_attention_mask=config.feat_extract_norm == "layer",
    ).save_pretrained(folder)
    _save_tokenizer(folder, vocabulary)
    weights = {f"{model_type}.{name}": weight for name, weight in encoder.items()}
    weights |= {f"lm_head.{name}": weight for name, weight in head.items()}
    save_file(weights, folder / "model.safetensors", {"format": "pt"})


def _save_tokenizer(folder: Path, vocabulary: Tokenizer) -> None:
    """Write a CTC tokenizer, which joins its tokens. So one that starts a word has a space."""
    import transformers

    assert isinstance(vocabulary, Vocabulary)
    joinable = vocabulary.joinable_tokens(" ")
    if _DELIMITER in joinable:
        raise AsrlabError(
            f"its vocabulary has the token {_DELIMITER}, which transformers reads as a space"
        )
    renamed = {BLANK: _PADDING, " ": _DELIMITER}
    tokens = [renamed.get(token, token) for token in joinable]
    write_json(folder / VOCABULARY_FILE, {token: index for index, token in enumerate(tokens)})
    transformers.Wav2Vec2CTCTokenizer(
        str(folder / VOCABULARY_FILE),
        pad_token=_PADDING,
        unk_token=UNKNOWN,
        bos_token=None,
        eos_token=None,
        word_delimiter_token=_DELIMITER,
        clean_up_tokenization_spaces=False,
    ).save_pretrained(folder)
