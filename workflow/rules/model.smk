rule lm:
    """Estimate the n-gram language model, or check the user's own."""
    input:
        pipeline.inputs("lm"),
    output:
        pipeline.outputs("lm"),
    log:
        pipeline.log("lm"),
    params:
        command=pipeline.command("lm"),
    shell:
        "{params.command}"


rule fetch:
    """Download or copy the pretrained model, if there is one."""
    input:
        pipeline.inputs("fetch"),
    output:
        pipeline.outputs("fetch"),
    log:
        pipeline.log("fetch"),
    params:
        command=pipeline.command("fetch"),
    localrule: True  # a cluster's nodes often have no network
    shell:
        "{params.command}"


rule train:
    """Train, or resume an interrupted run."""
    input:
        pipeline.inputs("train"),
    output:
        pipeline.outputs("train"),
    log:
        pipeline.log("train"),
    params:
        command=pipeline.command("train"),
    threads: pipeline.threads
    resources:
        **pipeline.nodes(),
    shell:
        "{params.command}"


rule tune:
    """Pick the language model's weight and the word bonus on dev."""
    input:
        pipeline.inputs("tune"),
    output:
        pipeline.outputs("tune"),
    log:
        pipeline.log("tune"),
    params:
        command=pipeline.command("tune"),
    threads: pipeline.threads
    shell:
        "{params.command}"


rule bundle:
    """Pack the model into one self-contained folder."""
    input:
        pipeline.inputs("bundle"),
    output:
        pipeline.outputs("bundle"),
    log:
        pipeline.log("bundle"),
    params:
        command=pipeline.command("bundle"),
    shell:
        "{params.command}"
