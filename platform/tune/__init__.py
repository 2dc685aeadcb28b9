"""Grids, and the trials that search them."""
