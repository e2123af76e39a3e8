"""Fast, exact support vector and perceptron classifiers for scikit-learn."""
