"""The parts of the comparison with scikit-learn, and of the plots."""
