"""The networks that turn a timeline into a representation."""
