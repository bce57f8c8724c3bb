"""Presents a triage: one module per output format."""
