"""Running a Beam pipeline: here (`local.py`), through a job server (`portable.py`), or on Dataflow."""
