"""The commands of the manual that its test does not run. Any other command must run, or the test fails."""

import re

from tests.manual.inputs import MORE

# A pattern that is searched for in the command, and the tests that cover it or why none can.
NOT_RUN = {
    r"^pip install ": "Needs a new environment: tests/test_install.py",
    r"^make ": "Installs, and then runs the tests or a demo. The target must exist.",
    r"^(\w+=.* )?docker compose ": "Needs a Docker daemon. The files are linted: tests/docker/test_docker.py",
    r"^(cd docker|export DATA=.*)$": "Only prepares for `docker compose`.",
    r"^gcloud auth ": "Needs a person and a Google account.",
    r"--runner[= ]DataflowRunner": "Needs a Google project. See tests/beam_pipelines/pipeline/dataflow",
    r"--runner[= ]FlinkRunner": "Needs a cluster: tests/clusters/test_flink.py",
    r"^python -m apache_beam\.runners\.worker\.": "Serves a cluster for ever: tests/clusters/test_flink.py",
    r"clusters\.prism\b": "Builds Prism with Go: tests/clusters/test_prism.py",
    r"\b(gs|s3)://my-bucket/": "Needs a bucket. Against emulators: tests/stores/test_jobs.py",
    r"^python -m benchmarks\.": "Takes minutes. At a small size: tests/benchmarks",
    r"^python -m tests\.": "Rewrites a file that tests/manual/test_pages.py or tests/promises checks",
    r"^python -m examples\.train_": "Trains a model, which is done once: tests/examples/test_training.py",
} | {pattern: why for module in MORE for pattern, why in getattr(module, "NOT_RUN", {}).items()}


def is_listed(command):
    return any(re.search(pattern, command) for pattern in NOT_RUN)
