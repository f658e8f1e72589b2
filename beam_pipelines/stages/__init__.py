"""The stages of a job as plain functions, in order: scan, plan, read, runs, merge, tally, assemble, commit.

Each can be repeated, after a crash or by a runner's retry, without changing the result.
"""
