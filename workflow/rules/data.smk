rule scan:
    """Digest the corpus and each stage's code, into one file for each stage."""
    output:
        pipeline.scan_files,
    log:
        "logs/scan.log",
    shell:
        "exec python3 workflow/launch.py scan"


rule label_part:
    """Label a share of the recordings, if `jobs_per_stage` in params.local.yaml is above 1."""
    input:
        "data/scan/label.json",
    output:
        temp(touch(".asrlab/parts/label/{part}")),
    log:
        "logs/label+{part}.log",
    threads: pipeline.threads
    shell:
        "exec python3 workflow/launch.py label+{wildcards.part}"


rule label:
    """Transcribe the corpora of `mix` that have `label_from`."""
    input:
        "data/scan/label.json",
        pipeline.parts("label") if NEEDS_LABELS else [],
    output:
        directory("data/labels"),
        ".stamps/label.json",
    log:
        "logs/label.log",
    threads: pipeline.threads
    shell:
        "exec python3 workflow/launch.py label"


rule manifests_part:
    """Decode a share of the clips, if `jobs_per_stage` in params.local.yaml is above 1."""
    input:
        "data/scan/manifests.json",
        "data/labels",
    output:
        temp(touch(".asrlab/parts/manifests/{part}")),
    log:
        "logs/manifests+{part}.log",
    threads: pipeline.threads
    shell:
        "exec python3 workflow/launch.py manifests+{wildcards.part}"


rule manifests:
    """Check every clip, and write the train, dev and test lists."""
    input:
        "data/scan/manifests.json",
        "data/labels",
        pipeline.parts("manifests"),
    output:
        expand("data/manifests/{set}.jsonl", set=SETS),
        ".stamps/manifests.json",
    log:
        "logs/manifests.log",
    threads: pipeline.threads
    shell:
        "exec python3 workflow/launch.py manifests"


rule normalizer:
    """Compute the mean and standard deviation of the training features."""
    input:
        "data/scan/normalizer.json",
        "data/manifests/train.jsonl",
    output:
        "data/normalizer/mean_std.npz",
        ".stamps/normalizer.json",
    log:
        "logs/normalizer.log",
    threads: pipeline.threads
    shell:
        "exec python3 workflow/launch.py normalizer"


rule vocab:
    """Choose the text and phone units from the training transcripts."""
    input:
        "data/scan/vocab.json",
        "data/manifests/train.jsonl",
    output:
        directory("data/vocab"),
        ".stamps/vocab.json",
    log:
        "logs/vocab.log",
    shell:
        "exec python3 workflow/launch.py vocab"


rule align:
    """Find the words and phones in the training clips, if the params ask for that."""
    input:
        "data/scan/align.json",
        "data/manifests/train.jsonl",
    output:
        "data/align/train.jsonl",
        ".stamps/align.json",
    log:
        "logs/align.log",
    threads: pipeline.threads
    shell:
        "exec python3 workflow/launch.py align"
