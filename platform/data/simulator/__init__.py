"""A synthetic hospital with known risks and planted shifts."""
