"""What Beam's Flink runner leaves undone, done through Flink's REST API."""

from __future__ import annotations

import json
import urllib.request
from typing import Any

from beam_pipelines.errors import UsageError

_ENDED = ("FINISHED", "FAILED", "CANCELED")


class FlinkMaster:
    """The job manager at `--flink_master`."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._url = address.rstrip("/") if "://" in address else f"http://{address}"

    def default_flags(self) -> list[str]:
        """Beam would use one slot, and the job server for its newest Flink whatever the cluster runs."""
        try:
            overview = self._request("GET", "overview")
            series = ".".join(overview["flink-version"].split(".")[:2])
            slots = overview["slots-available"]
        except (OSError, ValueError, KeyError) as error:
            raise UsageError(
                f"No Flink answers at --flink_master={self._address} ({getattr(error, 'reason', error)}). "
                "Give the host and port of its web interface."
            ) from None
        # A cluster that starts task managers on demand has no slots yet.
        return [f"--flink_version={series}", *([f"--parallelism={slots}"] if slots else [])]

    def cancel(self, job_name: str) -> None:
        """Beam's `cancel` only stops waiting. Raises OSError."""
        for job in self._request("GET", "jobs/overview")["jobs"]:
            if job["name"] == job_name and job["state"] not in _ENDED:
                self._request("PATCH", f"jobs/{job['jid']}?mode=cancel")

    def _request(self, method: str, path: str) -> Any:
        # Like Flink's own client, this takes no proxy from the environment.
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(urllib.request.Request(f"{self._url}/{path}", method=method), timeout=60) as answer:
            return json.load(answer)
