import subprocess
import sys


def test_importing_beam_prints_nothing_and_leaves_logging_and_the_collector_alone():
    script = """
import gc, logging, sys
from beam_pipelines.runners import cpus, failures, processes, quiet
assert "apache_beam" not in sys.modules
quiet.import_beam()
print("apache_beam" in sys.modules, logging.root.handlers, logging.root.filters, gc.isenabled())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert (done.stdout, done.stderr) == ("True [] [] True\n", "")
