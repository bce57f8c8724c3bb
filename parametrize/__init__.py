"""Test generation with the names that torch gives."""
