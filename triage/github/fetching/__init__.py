"""Logs and artifacts, from their download to the jobs of a run folder."""
