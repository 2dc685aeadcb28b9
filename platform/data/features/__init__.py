"""What models read: tokens, count features and timelines."""
