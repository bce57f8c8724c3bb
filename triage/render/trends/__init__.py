"""Presents a history: ``overview`` gathers what all formats say, and each format has a module."""
