import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions
from apache_beam.transforms import core, userstate

from beam_pipelines.runners.patches import patched_beam


def test_cached_views_see_changes_and_belong_to_their_own_options():
    one, other = PipelineOptions(["--runner=A"]), PipelineOptions(["--runner=B"])
    with patched_beam():
        assert one.view_as(StandardOptions) is one.view_as(StandardOptions)
        one.view_as(StandardOptions).runner = "C"
        assert [options.view_as(StandardOptions).runner for options in (one, other)] == ["C", "B"]
    assert one.view_as(StandardOptions).runner == "C"
    assert one.view_as(StandardOptions) is not one.view_as(StandardOptions)


def test_a_signature_is_read_once_where_beam_reads_it_every_time(monkeypatch):
    class Stamp(beam.DoFn):
        def process(self, element, when=beam.DoFn.TimestampParam):
            yield when

    read = []
    get_signature = core.get_signature
    monkeypatch.setattr(core, "get_signature", lambda f: read.append(f.__name__) or get_signature(f))

    def reads():
        read.clear()
        assert not any(userstate.is_stateful_dofn(Stamp()) for _ in range(2))
        assert core.get_function_arguments(Stamp(), "process")[0] == ["element", "when"]
        return read.count("process")

    with patched_beam():
        assert reads() == 1
    assert reads() == 3
