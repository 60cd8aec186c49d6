"""The pipeline under Snakemake. Each rule is a stage of dvc.yaml, with the same files and command.

A stage reruns when its stamp, in .stamps/, no longer fits its params, its code or the content of
its inputs. File times play no part. `asrlab status` gives the reasons.
"""

import glob
import os
import sys

if os.path.isdir("src/asrlab"):  # the project's own code comes first, as in workflow/launch.py
    sys.path.insert(0, os.path.abspath("src"))

from asrlab.pipeline.snake import Pipeline

pipeline = Pipeline(workflow, config)

DECODERS = pipeline.params.decoders
NEEDS_LABELS = any(entry.label_from for entry in pipeline.params.mix)
SCORED_SETS = pipeline.params.sets.scored
SETS = sorted({"train", "dev", *SCORED_SETS})


rule all:
    input:
        "results/model",
        "results/metrics.json",
        "results/report.html",
        pipeline.stamps,  # so that stages of your own run too


for rule_file in sorted(glob.glob("workflow/rules/*.smk")):

    include: rule_file


onstart:
    pipeline.start()


onsuccess:
    pipeline.finish()


onerror:
    pipeline.fail()
