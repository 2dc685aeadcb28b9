"""Stands in for Ray in the processes that a quick test starts."""

raise SystemExit("A quick test may not start Ray. Mark this one with pytest.mark.slow.")
