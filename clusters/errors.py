class ClusterError(RuntimeError):
    """A tool is missing, or something could not be fetched or started. The message says which."""
