"""Users' files, however they were saved, as typed tables."""
