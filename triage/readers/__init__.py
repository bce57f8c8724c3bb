"""Turns run folders, journals and JUnit files into records."""
