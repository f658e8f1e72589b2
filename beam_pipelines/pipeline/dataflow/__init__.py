"""Running a job on Dataflow."""
