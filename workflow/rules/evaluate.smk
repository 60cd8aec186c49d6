rule decode:
    """Transcribe one set with one decoder."""
    input:
        pipeline.inputs("decode"),
    output:
        pipeline.outputs("decode"),
    log:
        pipeline.log("decode"),
    params:
        command=pipeline.command("decode"),
    wildcard_constraints:
        set="|".join(pipeline.sets),
        decoder="|".join(pipeline.decoders),
    threads: pipeline.threads
    shell:
        "{params.command}"


rule score:
    """Word and character error rates."""
    input:
        pipeline.inputs("score"),
    output:
        pipeline.outputs("score"),
    log:
        pipeline.log("score"),
    params:
        command=pipeline.command("score"),
    shell:
        "{params.command}"


rule report:
    """One HTML page about the run, and its tables as CSV."""
    input:
        pipeline.inputs("report"),
    output:
        pipeline.outputs("report"),
    log:
        pipeline.log("report"),
    params:
        command=pipeline.command("report"),
    shell:
        "{params.command}"
