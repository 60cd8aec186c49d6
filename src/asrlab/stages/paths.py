"""Where stages read and write, relative to the project. `dvc.yaml` declares the same files."""

from pathlib import Path

MANIFESTS = Path("data/manifests")
REJECTED = MANIFESTS / "rejected.jsonl"
NORMALIZER = Path("data/normalizer/mean_std.npz")
VOCAB = Path("data/vocab")
ALIGNMENTS = Path("data/align/train.jsonl")
LM = Path("data/lm/lm.arpa")
PRETRAINED = Path("data/pretrained")
WEIGHTS = Path("results/train/model.safetensors")
MODEL_CONFIG = Path("results/train/config.json")
CURVES = Path("results/train/curves.csv")
TRAINING_SUMMARY = Path("results/train/summary.json")
TUNING = Path("results/tune.json")
BUNDLE = Path("results/model")
SCORES = Path("results/scores.json")
OUTCOMES = Path("results/utterances.jsonl")
RUN_PARAMS = Path("results/params.json")
METRICS = Path("results/metrics.json")
REPORT = Path("results/report.html")
TABLES = Path("results/tables")


def manifest(name: str) -> Path:
    return MANIFESTS / f"{name}.jsonl"


def hypotheses(name: str, decoder: str) -> Path:
    return Path(f"results/decode/{name}-{decoder}/hyp.jsonl")
