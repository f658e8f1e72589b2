"""Every workaround for Beam: here (`local.py`), with a job server (`portable.py`), and on Dataflow."""
