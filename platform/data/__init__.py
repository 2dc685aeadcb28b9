"""From health records to events, cohorts, count features and timelines."""
