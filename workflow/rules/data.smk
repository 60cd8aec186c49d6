rule scan:
    """Digest the corpus and the code."""
    input:
        pipeline.inputs("scan"),
    output:
        pipeline.outputs("scan"),
    log:
        pipeline.log("scan"),
    params:
        command=pipeline.command("scan"),
    shell:
        "{params.command}"


rule manifests:
    """Check every clip and write the train, dev and test lists."""
    input:
        pipeline.inputs("manifests"),
    output:
        pipeline.outputs("manifests"),
    log:
        pipeline.log("manifests"),
    params:
        command=pipeline.command("manifests"),
    threads: pipeline.threads
    shell:
        "{params.command}"


rule normalizer:
    """Mean and standard deviation of the training features."""
    input:
        pipeline.inputs("normalizer"),
    output:
        pipeline.outputs("normalizer"),
    log:
        pipeline.log("normalizer"),
    params:
        command=pipeline.command("normalizer"),
    threads: pipeline.threads
    shell:
        "{params.command}"


rule vocab:
    """Text and phone units from the training transcripts."""
    input:
        pipeline.inputs("vocab"),
    output:
        pipeline.outputs("vocab"),
    log:
        pipeline.log("vocab"),
    params:
        command=pipeline.command("vocab"),
    shell:
        "{params.command}"


rule align:
    """Find the words and phones of the training clips, if the params ask for that."""
    input:
        pipeline.inputs("align"),
    output:
        pipeline.outputs("align"),
    log:
        pipeline.log("align"),
    params:
        command=pipeline.command("align"),
    threads: pipeline.threads
    shell:
        "{params.command}"
