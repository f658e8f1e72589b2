"""Short programs that use beam-pipelines as its users do."""
