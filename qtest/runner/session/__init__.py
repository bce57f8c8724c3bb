"""Runs pytest in fresh processes, and resumes it until every test has had its try."""
