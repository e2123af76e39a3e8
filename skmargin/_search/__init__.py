"""The parts of the search over C, gamma and degree."""
