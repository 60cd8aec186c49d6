"""The pipeline under Snakemake. dvc.yaml declares each stage; the rules add logs and resources."""

import os
import sys

if os.path.isdir("src/asrlab"):  # the project's own code comes first, as in workflow/launch.py
    sys.path.insert(0, os.path.abspath("src"))

from asrlab.pipeline.snake import Pipeline

pipeline = Pipeline(workflow, config)


rule all:
    input:
        "results/model",
        "results/metrics.json",
        "results/report.html",


include: "workflow/rules/data.smk"
include: "workflow/rules/model.smk"
include: "workflow/rules/evaluate.smk"


onstart:
    pipeline.start()


onsuccess:
    pipeline.finish()
    pipeline.announce()


onerror:
    pipeline.finish()
