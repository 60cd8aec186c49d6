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
