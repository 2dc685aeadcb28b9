"""Why a model decayed, and what repairs it."""
