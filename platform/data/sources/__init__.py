"""From an OMOP or MEDS export to events, sharded by patient, each with its available time."""
