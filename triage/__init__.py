"""Reads test reports and CI logs, and judges each failure on evidence."""
