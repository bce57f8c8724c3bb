"""``run.json``, the plan and the journal as they are stored."""
