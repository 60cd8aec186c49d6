rule lm:
    """Estimate the n-gram language model, or check the user's own."""
    input:
        "data/scan/lm.json",
        "data/manifests/train.jsonl",
        "data/manifests/dev.jsonl",
    output:
        "data/lm/lm.arpa",
        "data/lm/lm.ngrams",
        ".stamps/lm.json",
    log:
        "logs/lm.log",
    shell:
        "exec python3 workflow/launch.py lm"


rule lexicon:
    """Pronounce the language model's words, if the lexicon search needs them."""
    input:
        "data/scan/lexicon.json",
        "data/lm/lm.arpa",
    output:
        directory("data/lexicon"),
        ".stamps/lexicon.json",
    log:
        "logs/lexicon.log",
    shell:
        "exec python3 workflow/launch.py lexicon"


rule fetch:
    """Download or copy the pretrained model, if there is one."""
    input:
        "data/scan/fetch.json",
    output:
        directory("data/pretrained"),
        ".stamps/fetch.json",
    log:
        "logs/fetch.log",
    localrule: True  # a cluster's nodes often have no network
    shell:
        "exec python3 workflow/launch.py fetch"


rule train:
    """Train the model, or resume an interrupted run."""
    input:
        "data/scan/train.json",
        "data/manifests/train.jsonl",
        "data/manifests/dev.jsonl",
        "data/normalizer/mean_std.npz",
        "data/vocab",
        "data/align/train.jsonl",
        "data/pretrained",
    output:
        "results/train/model.safetensors",
        "results/train/config.json",
        "results/train/summary.json",
        report("results/train/curves.csv", category="Training curves"),
        ".stamps/train.json",
    log:
        "logs/train.log",
    threads: pipeline.threads
    resources:
        **pipeline.node_resources(),
    shell:
        "exec python3 workflow/launch.py train"


rule tune:
    """Choose the language model's weight and the word bonus on dev."""
    input:
        "data/scan/tune.json",
        "data/manifests/dev.jsonl",
        "data/normalizer/mean_std.npz",
        "data/vocab",
        "data/lm/lm.arpa",
        "data/lm/lm.ngrams",
        "data/lexicon",
        "data/pretrained",
        "results/train/model.safetensors",
        "results/train/config.json",
    output:
        "results/tune.json",
        ".stamps/tune.json",
    log:
        "logs/tune.log",
    threads: pipeline.threads
    shell:
        "exec python3 workflow/launch.py tune"


rule bundle:
    """Pack the model into one self-contained folder."""
    input:
        "data/scan/bundle.json",
        "data/manifests/train.jsonl",
        "data/normalizer/mean_std.npz",
        "data/vocab",
        "data/lm/lm.arpa",
        "data/lm/lm.ngrams",
        "data/lexicon",
        "data/pretrained",
        "results/train/model.safetensors",
        "results/train/config.json",
        "results/tune.json",
    output:
        directory("results/model"),
        ".stamps/bundle.json",
    log:
        "logs/bundle.log",
    shell:
        "exec python3 workflow/launch.py bundle"
