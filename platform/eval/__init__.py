"""Metrics, intervals, analyses and the report."""
