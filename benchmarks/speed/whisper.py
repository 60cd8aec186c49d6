"""An epoch of tuning whisper-base on short clips, against `Seq2SeqTrainer` with a window for each.

Both sides train the adapters of `custom_whisper` with AdamW, on the same clips and texts.
"""

import os
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import torch

from asrlab.audio.augment import Augmentation
from asrlab.core.config import merge
from asrlab.corpora import custom
from asrlab.data.clip_checks import measure_clip
from asrlab.data.dataset import AudioReader
from asrlab.data.examples import Example
from asrlab.data.manifest import Utterance, corpus_root
from asrlab.data.source import SourcePosition
from asrlab.models.batch import Batch
from asrlab.models.preparation import PreparationContext
from asrlab.models.whisper.config import SAMPLE_RATE, Config
from asrlab.models.whisper.model import Model
from asrlab.nn.frontend import Frontend
from asrlab.project.recipes import read_recipe
from asrlab.runtime.hub import download
from asrlab.stages.params import parse_entry, parse_params
from asrlab.training.distributed import DistributedContext
from asrlab.training.loader import TrainLoader
from asrlab.training.manifest_source import ManifestSource
from asrlab.training.settings import TrainingSettings
from asrlab.training.step import TrainStep
from speed.timing import Row, require, seconds

_CLIPS = 64
_PEER_BATCH_CLIPS = 8  # about as many as one of asrlab's windows holds
_TARGET = 4
_LANGUAGE = "nl"
_NOISE_SECONDS = (1.5, 5.5)  # of generated clips
_WORDS_PER_SECOND = 2.3
_WORDS = "waarom staan er zoveel stoelen in dit rare schip".split()  # noqa: SIM905
_MAX_LOSS_DIFFERENCE = 1e-3  # relative


def tuning_rows() -> Iterator[Row]:
    """Yield the ratio of the epochs. The peer's runs once, between two of asrlab's."""
    with tempfile.TemporaryDirectory() as name:
        root, clips = _read_clips(Path(name))
        ours = _OurTraining(root, clips)
        theirs = _PeerTraining(ours, Path(name, "peer"))
        require(theirs.learnt_shapes() == ours.learnt_shapes(), "the weights that learn")
        difference = theirs.first_clip_loss() / ours.first_clip_loss() - 1
        require(abs(difference) < _MAX_LOSS_DIFFERENCE, "the loss of a clip")
        theirs.train(clips=1)  # a warm-up
        our_times = [seconds(lambda: ours.train(epoch=0))]
        peer_time = seconds(lambda: theirs.train(len(clips)))
        our_times.append(seconds(lambda: ours.train(epoch=1)))
    our_time = float(np.mean(our_times))
    details = {
        "seconds": our_time,
        "peer_seconds": peer_time,
        "windows": ours.source.steps_in_epoch(0) / 2 + ours.source.steps_in_epoch(1) / 2,
        "audio_seconds": sum(clip.duration for clip in clips),
    }
    spread = peer_time / max(our_times), peer_time / min(our_times)
    work = f"Whisper epoch, {len(clips)} clips"
    yield Row(work, "Seq2SeqTrainer", peer_time / our_time, _TARGET, spread=spread, details=details)


def _read_clips(scratch: Path) -> tuple[Path, list[Utterance]]:
    """Return a folder and clips in it: evenly spread ones of `CORPUS_DIR`, or else noise."""
    if "CORPUS_DIR" in os.environ:
        path = Path(os.environ["CORPUS_DIR"])
        root = corpus_root(path)
        listed = [
            item
            for item in custom.read(path, custom.Config())
            if isinstance(item, Utterance) and item.split in ("train", None)
        ]
        clips = listed[:: max(1, len(listed) // _CLIPS)][:_CLIPS]
        return root, [measure_clip(root, clip).clip for clip in clips]
    rng = np.random.default_rng(0)
    clips = []
    for number, duration in enumerate(rng.uniform(*_NOISE_SECONDS, _CLIPS)):
        noise = rng.uniform(-0.1, 0.1, round(duration * SAMPLE_RATE))
        soundfile.write(scratch / f"{number}.wav", noise, SAMPLE_RATE)
        text = " ".join(rng.choice(_WORDS, round(duration * _WORDS_PER_SECOND)))
        clips.append(Utterance(str(number), f"{number}.wav", text, "", duration=duration))
    return scratch, clips


class _OurTraining:
    """The loader and the step of the training loop, with the params of `custom_whisper`."""

    def __init__(self, root: Path, clips: Sequence[Utterance]) -> None:
        params = parse_params(merge(read_recipe("custom_whisper"), {"epochs": 2}))
        listed: Config = parse_entry(params, "models", "whisper")
        self.checkpoint = download(listed.source, listed.revision, listed.file_patterns)
        self.config = listed.resolved(self.checkpoint).with_language(_LANGUAGE)
        tokenizer = self.config.tokenizer()
        features, rate = self.config.audio(params.features, SAMPLE_RATE)
        self.model = Model(self.config, features.mels, {})
        self.model.load_checkpoint(self.checkpoint, {})
        self.examples = [
            Example(clip, {"text": clip.text}, {"text": tokenizer.encode(clip.text)})
            for clip in clips
        ]
        self.settings = replace(
            TrainingSettings(params.seed, params.lr, params.epochs, params.batching),
            augment=Augmentation(params.augment),
            optimizer=params.optimizer,
        )
        context = PreparationContext(Frontend(features, rate, None), {}, params.augment)
        self._preparer = self.model.batch_preparer(context)
        self.reader = AudioReader(root, rate)
        alone = DistributedContext(torch.device("cpu"))
        self.source = ManifestSource(
            self.examples, self.reader, self._preparer, self.settings, alone
        )
        self._loader = TrainLoader(self.reader, self._preparer, self.settings, alone)
        self._step = TrainStep(self.model, self.settings, alone)

    def train(self, epoch: int) -> None:
        """Read, pack and learn the clips once."""
        for work in self._loader.read(self.source.steps(SourcePosition(epoch)), 0):
            self._step.step(work, 1)

    def learnt_shapes(self) -> dict[str, torch.Size]:
        return _learnt_shapes(self.model)

    @torch.no_grad()
    def first_clip_loss(self) -> float:
        """Return the summed loss of the first clip's text and end token."""
        audio = self.reader.read_batch([([self.examples[0].utterance], 0)])
        batch: Batch = self._preparer.evaluation_batch(
            self.examples[:1], audio.samples, audio.lengths
        )
        return float(self.model(batch).total)


class _PeerTraining:
    """The usual recipe with `transformers` and peft. Its features are computed untimed."""

    def __init__(self, ours: _OurTraining, output: Path) -> None:
        import peft
        import transformers

        self._settings = ours.settings
        self._output = output
        lora = ours.config.lora
        targets = {name.partition(".lora_")[0] for name in ours.learnt_shapes()}
        adapters = peft.LoraConfig(
            r=lora.rank, lora_alpha=lora.alpha, lora_dropout=lora.dropout, target_modules=[*targets]
        )
        plain = transformers.WhisperForConditionalGeneration.from_pretrained(ours.checkpoint)
        self._model: Any = peft.get_peft_model(plain, adapters)
        extractor = transformers.WhisperFeatureExtractor()
        tokenizer = ours.config.tokenizer()
        self._prompt_size = len(tokenizer.prompt_ids)
        self._rows = []
        for example in ours.examples:
            features = extractor(ours.reader.load(example.utterance), sampling_rate=SAMPLE_RATE)
            labels = [*tokenizer.prompt_ids, *example.targets["text"], tokenizer.end_id]
            self._rows.append({"features": features.input_features[0], "labels": labels})

    def train(self, clips: int) -> None:
        """Learn the first `clips` clips once."""
        import transformers

        arguments = transformers.Seq2SeqTrainingArguments(
            output_dir=str(self._output),
            per_device_train_batch_size=_PEER_BATCH_CLIPS,
            learning_rate=self._settings.lr,
            num_train_epochs=1,
            use_cpu=True,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
            remove_unused_columns=False,
            label_names=["labels"],
        )
        trainer = transformers.Seq2SeqTrainer(
            self._model, arguments, _collate, train_dataset=self._rows[:clips]
        )
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()

    def learnt_shapes(self) -> dict[str, torch.Size]:
        return _learnt_shapes(self._model.get_base_model())

    @torch.no_grad()
    def first_clip_loss(self) -> float:
        """Return the summed loss of the first clip's text and end token."""
        batch = _collate(self._rows[:1])
        logits = self._model(**batch).logits[0, self._prompt_size :]
        labels = batch["labels"][0, self._prompt_size :]
        return float(torch.nn.functional.cross_entropy(logits, labels, reduction="sum"))


def _learnt_shapes(model: torch.nn.Module) -> dict[str, torch.Size]:
    return {name: value.shape for name, value in model.named_parameters() if value.requires_grad}


def _collate(rows: Sequence[dict[str, Any]]) -> dict[str, torch.Tensor]:
    labels = [torch.tensor(row["labels"]) for row in rows]
    return {
        "input_features": torch.from_numpy(np.stack([row["features"] for row in rows])),
        "labels": torch.nn.utils.rnn.pad_sequence(labels, batch_first=True, padding_value=-100),
    }
