"""Runs a submitted graph as workers would, from its pickles alone: python worker.py GRAPH_FILE"""

import sys
from pathlib import Path


def run_graph(graph):
    from apache_beam.options.pipeline_options import PipelineOptions
    from apache_beam.runners.portability.fn_api_runner import FnApiRunner
    from apache_beam.transforms.environments import EmbeddedPythonEnvironment

    embedded = EmbeddedPythonEnvironment.default().to_runner_api(None)
    for environment in graph.components.environments.values():
        environment.CopyFrom(embedded)
    FnApiRunner().run_via_runner_api(graph, PipelineOptions([])).wait_until_finish()


if __name__ == "__main__":
    from guard import allow_only_loopback

    refused = allow_only_loopback(setattr)
    from apache_beam.portability.api import beam_runner_api_pb2

    run_graph(beam_runner_api_pb2.Pipeline.FromString(Path(sys.argv[1]).read_bytes()))
    print(sys.modules["beam_pipelines"].__file__)
    sys.exit(f"Tried to reach {refused}" if refused else 0)
