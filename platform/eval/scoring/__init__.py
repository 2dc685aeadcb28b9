"""Metrics, their bootstrap, and the contrasts between models and domains."""
