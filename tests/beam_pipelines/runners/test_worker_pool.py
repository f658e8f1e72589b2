import grpc
from apache_beam.portability.api import beam_fn_api_pb2 as fn_api
from apache_beam.portability.api import beam_fn_api_pb2_grpc
from apache_beam.runners.worker.worker_pool_main import BeamFnExternalWorkerPoolServicer as BeamsPool

from beam_pipelines.runners.worker_pool import worker_pool


def test_a_worker_is_stopped_only_when_every_task_manager_is_done_with_its_number(monkeypatch):
    stopped = []

    def stop(self, request, context):
        stopped.append(request.worker_id)
        return fn_api.StopWorkerResponse()

    monkeypatch.setattr(BeamsPool, "StartWorker", lambda *_: fn_api.StartWorkerResponse())
    monkeypatch.setattr(BeamsPool, "StopWorker", stop)
    direct = [("grpc.enable_http_proxy", 0)]
    with worker_pool(processes=True) as address, grpc.insecure_channel(address, direct) as channel:
        pool = beam_fn_api_pb2_grpc.BeamFnExternalWorkerPoolStub(channel)
        for number in ("1-1", "1-1", "2-1"):
            pool.StartWorker(fn_api.StartWorkerRequest(worker_id=number))
        for number in ("1-1", "2-1", "1-1"):
            pool.StopWorker(fn_api.StopWorkerRequest(worker_id=number))
    assert stopped == ["2-1", "1-1"]
