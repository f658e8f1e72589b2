"""One module a command. Each has `run(arguments)`, which returns the exit status."""
