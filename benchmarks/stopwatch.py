"""Runs a command and prints its seconds, the peak bytes of its largest process, and its CPU seconds.

It is a process of its own because a child's peak starts at its parent's, and this parent is small.
"""

import resource
import subprocess
import sys
import time

if __name__ == "__main__":
    start = time.perf_counter()
    status = subprocess.call(sys.argv[1:], stdout=sys.stderr)
    seconds = time.perf_counter() - start
    unit = 1 if sys.platform == "darwin" else 1024
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(seconds, used.ru_maxrss * unit, used.ru_utime + used.ru_stime)
    sys.exit(status)
