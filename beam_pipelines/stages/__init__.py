"""The stages of a job as plain functions, in order: scan, plan, read, write, merge, tally, assemble, commit.

Each can be repeated, after a crash or by a runner's retry, without changing the result. `runs` and `gather`
write and read the files that carry records from one to the next.
"""
