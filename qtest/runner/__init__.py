"""Supervises pytest from outside, so that no crash, hang or exit in it can lose a test."""
