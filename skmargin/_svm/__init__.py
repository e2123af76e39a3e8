"""What the support vector machines share, from their input to their predictions."""
