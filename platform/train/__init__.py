"""Encoders, objectives, the training loop and heads."""
