"""The training clips that the finished model fits worst, whose transcripts may be wrong."""

import heapq
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from asrlab.core.seeds import derive_seed
from asrlab.data.examples import TEXT_HEAD, Example
from asrlab.scoring.suspects import HeardClip, characters, rank_suspects
from asrlab.text.vocab import Vocabulary
from asrlab.training.loop import Trainer
from asrlab.training.validation import transcribe_clips

MAX_CLIPS_HEARD = 2000  # a larger training set is sampled
MAX_SUSPECTS = 200


def describe_suspects(
    trainer: Trainer, weights: Mapping[str, Tensor], clips: Sequence[Example]
) -> dict[str, Any]:
    """Give the model its chosen `weights`, and return the keys of `summary.json` on its fit.

    The search is greedy, since a language model has learnt the very transcripts that are in doubt.
    """
    if not trainer.state.step:
        return {}
    trainer.model.load_state_dict(weights, strict=False)  # they lack what only training uses
    data = trainer.data
    sample = heapq.nsmallest(
        MAX_CLIPS_HEARD, clips, key=lambda clip: derive_seed("suspects", clip.utterance.id)
    )
    world_size = trainer.state.setup["processes"]
    results = transcribe_clips(
        trainer.model, data.preparer, sample, data.dev_reader, trainer.settings, world_size
    )
    heard = [
        HeardClip(example.utterance.id, example.utterance.audio_filepath, *pair)
        for example, pair in results
    ]

    tokenizer = data.preparer.context.tokenizers[TEXT_HEAD]
    gives_phones = isinstance(tokenizer, Vocabulary) and tokenizer.unit == "phone"
    suspects = rank_suspects(heard, str.split if gives_phones else characters)
    return {
        "clips_heard": len(heard),
        "suspects": [suspect._asdict() for suspect in suspects[:MAX_SUSPECTS]],
    }
