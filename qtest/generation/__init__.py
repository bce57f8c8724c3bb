"""Tests for each backend and device, and what a running test may ask about its run."""
