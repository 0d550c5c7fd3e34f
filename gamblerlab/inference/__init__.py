"""What runs a trained network: prediction, betting maps and diagnosis."""
