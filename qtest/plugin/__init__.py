"""pytest plugins, one job each. ``pytest_qtest`` and the runner load those that a run needs."""
