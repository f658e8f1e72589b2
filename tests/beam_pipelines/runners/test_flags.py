import pytest

from beam_pipelines.runners.flags import beam_flag_names, runner_kind


def test_beams_flags_include_aliases_and_none_of_ours():
    names = beam_flag_names()
    assert {"--runner", "--direct_num_workers", "--extra_package", "--extra_packages"} <= names
    assert {"--s3_endpoint_url", "--flink_master", "--number_of_execution_retries"} <= names
    assert not {"--input", "--workers", "--help"} & names


@pytest.mark.parametrize(
    ("arguments", "kind"),
    [
        ("", "local"),
        ("--runner DirectRunner", "local"),
        ("--runner=local", "local"),
        ("--runner=Direct --runner=FlinkRunner", "flink"),
        ("--runner=apache_beam.runners.dataflow.DataflowRunner", "dataflow"),
    ],
)
def test_the_last_runner_named_counts(arguments, kind):
    assert runner_kind(arguments.split()) == kind
