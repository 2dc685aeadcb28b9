"""The small-count rule: what may leave the hospital."""
