"""Beam's S3 flags."""

import os

import pytest

from beam_pipelines import storage
from beam_pipelines.runners.flags import beam_options

KEYS = ["--s3_access_key_id", "hush-id", "--aws_secret_access_key=hush=key"]


@pytest.mark.parametrize("runner", ["DataflowRunner", "FlinkRunner", "PortableRunner", "SparkRunner"])
def test_keys_do_not_travel_with_a_job(runner):
    flags = [f"--runner={runner}", *KEYS, "--s3_session_token=hush", "--s3_region_name", "far-away-1"]
    sent = repr(beam_options(flags).get_all_options())
    assert "far-away-1" in sent and "hush" not in sent


def test_a_key_given_as_a_flag_is_not_mixed_with_the_environments_token(monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "another key's")
    before = dict(os.environ)
    with storage.beam_settings(KEYS):
        assert os.environ["AWS_ACCESS_KEY_ID"] == "hush-id"
        assert os.environ["AWS_SECRET_ACCESS_KEY"] == "hush=key"
        assert "AWS_SESSION_TOKEN" not in os.environ
    assert os.environ == before
