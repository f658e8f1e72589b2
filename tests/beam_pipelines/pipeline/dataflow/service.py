"""A stand-in for Dataflow's REST API on loopback. It runs nothing by itself: a test says what happens."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from apache_beam.portability.api import beam_runner_api_pb2

from beam_pipelines import storage


class Service(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.jobs = []
        self.errors = []
        self.refusal = None
        self.state = lambda: "RUNNING"
        """Called at each question about a job. None stands for a job that Dataflow has forgotten."""
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    @property
    def flags(self):
        return [
            "--runner=DataflowRunner",
            "--project=some-project",
            "--region=some-region1",
            "--no_auth",
            # Beam speaks REST, and without TLS, only to this name.
            f"--dataflow_endpoint=http://localhost:{self.server_port}",
        ]

    @property
    def pool(self):
        return self.jobs[-1]["environment"]["workerPools"][0]

    def staged(self):
        """The files that the latest job's workers would get, by name."""
        return {
            found["name"]: storage.read(found["location"].replace("storage.googleapis.com", "gs:/"))
            for found in self.pool.get("packages", ())
        }

    def graph(self):
        url = self.jobs[-1]["environment"]["sdkPipelineOptions"]["options"]["pipelineUrl"]
        return beam_runner_api_pb2.Pipeline.FromString(storage.read(url))


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        job = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.server.refusal:
            return self._answer(403, {"error": {"message": self.server.refusal}})
        self.server.jobs.append(job)
        return self._answer(200, {"id": f"job-{len(self.server.jobs)}"})

    def do_GET(self):
        if "/messages" in self.path:
            return self._answer(200, {"jobMessages": [{"messageText": text} for text in self.server.errors]})
        if state := self.server.state():
            return self._answer(200, {"currentState": f"JOB_STATE_{state}"})
        return self._answer(404, {"error": {"message": "No such job."}})

    def _answer(self, status, value):
        body = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
