"""MXNet RecordIO, read without MXNet."""
