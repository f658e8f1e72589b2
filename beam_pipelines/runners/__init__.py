"""Running a Beam pipeline on this machine. Start reading at `local.py`."""
