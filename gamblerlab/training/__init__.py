"""Training and prediction: loader, loop and checkpoints."""
