"""The parts of `compare_with_svc`."""
