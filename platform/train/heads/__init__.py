"""The models that are fitted on features or representations."""
