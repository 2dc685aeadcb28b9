"""Stays, tasks and their rows; the domains that are scored and the folds that are learnt from."""
