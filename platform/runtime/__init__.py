"""What every part stands on: the store, steps, the cluster, tracking and the terminal."""
