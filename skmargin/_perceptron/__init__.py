"""The linear perceptron's feature scaling, training loop and compiled passes."""
