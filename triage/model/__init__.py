"""What the rest of triage speaks of: a run's records, test ids, and the report."""
