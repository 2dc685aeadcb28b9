"""What `init`, `evaluate` and `predict` do."""
