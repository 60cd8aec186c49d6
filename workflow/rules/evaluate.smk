rule decode:
    """Transcribe one set with one decoder."""
    input:
        "data/scan/decode.json",
        "data/manifests/{set}.jsonl",
        "results/model",
    output:
        "results/decode/{set}-{decoder}/hyp.jsonl",
        ".stamps/decode@{set}-{decoder}.json",
    log:
        "logs/decode@{set}-{decoder}.log",
    threads: pipeline.threads
    wildcard_constraints:
        set="|".join(SCORED_SETS),
        decoder="|".join(DECODERS),
    shell:
        "exec python3 workflow/launch.py decode@{wildcards.set}-{wildcards.decoder}"


rule score:
    """Compute word and character error rates."""
    input:
        "data/scan/score.json",
        expand("data/manifests/{set}.jsonl", set=SETS),
        expand("results/decode/{set}-{decoder}/hyp.jsonl", set=SCORED_SETS, decoder=DECODERS),
    output:
        "results/scores.json",
        "results/utterances.jsonl",
        "results/params.json",
        report("results/metrics.json", category="Metrics"),
        ".stamps/score.json",
    log:
        "logs/score.log",
    shell:
        "exec python3 workflow/launch.py score"


rule report:
    """Write one HTML page about the run, and its tables as CSV."""
    input:
        "data/scan/report.json",
        expand("data/manifests/{set}.jsonl", set=SETS),
        "data/lm/lm.arpa",
        "results/train/summary.json",
        "results/train/curves.csv",
        "results/scores.json",
        "results/utterances.jsonl",
        "results/params.json",
    output:
        report("results/report.html", category="Report"),
        directory("results/tables"),
        ".stamps/report.json",
    log:
        "logs/report.log",
    shell:
        "exec python3 workflow/launch.py report"
