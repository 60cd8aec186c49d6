"""Stages and commands shorten the spinning of torch's threads, unless the user has set it."""

import os
import re
import subprocess
import sys

import pytest

from asrlab.core.threads import limit_spinning

VARIABLES = ("GOMP_SPINCOUNT", "OMP_WAIT_POLICY")
STAGE = "from asrlab.pipeline.launcher import import_stage; import_stage('normalizer', 2)"
COMMAND = "from asrlab.cli import main; import atexit; atexit.register(__import__, 'torch'); main()"


@pytest.mark.skipif(sys.platform != "linux", reason="only there does torch use GNU OpenMP")
@pytest.mark.parametrize("program", [STAGE, COMMAND], ids=["stage", "command"])
def test_openmp_reports_a_short_spin(program):
    environment = {name: value for name, value in os.environ.items() if name not in VARIABLES}
    environment["OMP_DISPLAY_ENV"] = "VERBOSE"
    command = [sys.executable, "-c", program, "--help"]
    report = subprocess.run(command, env=environment, capture_output=True, text=True).stderr
    counts = re.findall(r"GOMP_SPINCOUNT = '(\d+)'", report)
    assert counts, report
    assert max(map(int, counts)) <= 30_000


@pytest.mark.parametrize("own", [{"GOMP_SPINCOUNT": "infinite"}, {"OMP_WAIT_POLICY": "ACTIVE"}])
def test_a_setting_of_the_user_stays(monkeypatch, own):
    monkeypatch.setattr(os, "environ", dict(own))
    limit_spinning()
    assert os.environ == own
