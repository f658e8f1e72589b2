"""Real Beam runners on this machine's loopback interface, for the demo and the tests. Not installed."""
