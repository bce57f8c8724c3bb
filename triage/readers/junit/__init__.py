"""A streaming reader for JUnit XML, in the dialects that test runners really write."""

from qtest.triage.readers.junit.parser import read_junit

__all__ = ["read_junit"]
