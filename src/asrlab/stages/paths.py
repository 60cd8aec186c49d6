"""Where stages read and write, relative to the project. `dvc.yaml` declares the same files."""

from pathlib import Path

LABELS = Path("data/labels")  # what models made of the audio without transcripts, unfiltered
MANIFESTS = Path("data/manifests")
REJECTED = MANIFESTS / "rejected.jsonl"  # the clips that are left out, each with its reason
NORMALIZER = Path("data/normalizer/mean_std.npz")  # the features' mean and deviation (CMVN)
VOCAB = Path("data/vocab")
ALIGNMENTS = Path("data/align/train.jsonl")  # forced alignments of the training clips
LM = Path("data/lm/lm.arpa")
MAPPED_LM = Path("data/lm/lm.ngrams")  # the same model, in the form that opens at once
LEXICON = Path("data/lexicon")  # pronunciations of the LM's words; empty if the run needs none
PRETRAINED = Path("data/pretrained")  # the checkpoint that the family starts from, if any
WEIGHTS = Path("results/train/model.safetensors")
MODEL_CONFIG = Path("results/train/config.json")
CURVES = Path("results/train/curves.csv")  # losses and dev error rates by epoch
TRAINING_SUMMARY = Path("results/train/summary.json")
TUNING = Path("results/tune.json")  # each beam search's LM weight and word bonus
BUNDLE = Path("results/model")  # all that `Recognizer.load` needs
SCORES = Path("results/scores.json")  # error rates of every set and decoder
OUTCOMES = Path("results/utterances.jsonl")  # each scored utterance's hypothesis and errors
RUN_PARAMS = Path("results/params.json")  # the params that led to the scores
METRICS = Path("results/metrics.json")  # the first decoder's error rates, which git tracks
REPORT = Path("results/report.html")
TABLES = Path("results/tables")  # the report's tables as CSV


def labels(corpus_name: str) -> Path:
    """Return the labels of a corpus of the param `mix`, such as "mix1"."""
    return LABELS / f"{corpus_name}.jsonl"


def manifest(set_name: str) -> Path:
    """Return the manifest of a set, such as "dev"."""
    return MANIFESTS / f"{set_name}.jsonl"


def hypotheses(set_name: str, decoder: str) -> Path:
    """Return the file with one decoder's transcripts of a set."""
    return Path(f"results/decode/{set_name}-{decoder}/hyp.jsonl")


def has_content(path: Path) -> bool:
    """Tell whether an output is filled. Without training clips, their manifest and LM are empty."""
    return path.stat().st_size > 0
