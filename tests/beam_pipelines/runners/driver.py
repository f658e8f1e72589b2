"""A user's script, with no `__main__` guard: `driver.py SCENARIO fork|spawn|inline FOLDER`."""

import ctypes
import json
import os
import signal
import sys
import threading
import time
from pathlib import Path

from beam_pipelines.runners.quiet import import_beam

import_beam()

import apache_beam as beam  # noqa: E402

from beam_pipelines.runners.local import LocalRunner, WorkerDied, WorkerFailed  # noqa: E402

scenario, start, folder = sys.argv[1], sys.argv[2], Path(sys.argv[3])
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
if start == "spawn":
    threading.Thread(target=time.sleep, args=(600,), daemon=True).start()


def run(function, on_start=None):
    with beam.Pipeline(runner=LocalRunner(1 if start == "inline" else 2, on_start), argv=[]) as p:
        p | beam.Create([0, 1]) | beam.Map(function)


def say(*words):
    os.write(1, f"{' '.join(map(str, words))}\n".encode())


def describe(_):
    import local_module
    import psutil
    from threadpoolctl import threadpool_info

    facts = {
        "forked": sys.argv[0] != "-c",
        "module": local_module.NAME,
        "threads": sorted({pool["num_threads"] for pool in threadpool_info()} | {1}),
        "rayon": os.environ["RAYON_NUM_THREADS"],
        "addresses": [
            socket.laddr
            for process in (psutil.Process(), psutil.Process().parent())
            for socket in process.net_connections("all")
            if socket.laddr
        ],
    }
    say(json.dumps(facts))


def hold_the_interpreter(_):
    say("ready")
    while start == "inline":  # Python notices a signal only between native calls.
        time.sleep(0.01)
    (ctypes.PyDLL if sys.platform == "linux" else ctypes.CDLL)(None).sleep(600)


def crash(number):
    if number == 0:
        time.sleep(600)
    (folder / "pid").write_text(str(os.getpid()))
    if scenario == "raise":
        raise KeyError("lost")
    os.kill(os.getpid(), signal.Signals[scenario])


try:
    if scenario in ("describe", "native_thread"):
        if scenario == "native_thread":
            libc = ctypes.CDLL(None)
            libc.pthread_create(ctypes.byref(ctypes.c_void_p()), None, libc.pause, None)
        sys.path.append(str(folder))
        print("buffered")
        run(describe)
    elif scenario == "busy":
        run(hold_the_interpreter)
    elif scenario == "starting":
        run(lambda _: time.sleep(600), on_start=lambda: say("ready"))
    else:
        try:
            run(crash)
        except WorkerDied as death:
            say(death.pid == int((folder / "pid").read_text()), death.exit_code)
        except WorkerFailed:
            say("failed")
        run(lambda _: say("again"))
except KeyboardInterrupt:
    say("interrupted")
