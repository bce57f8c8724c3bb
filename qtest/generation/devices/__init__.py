"""Tests that are made once for each device type, under the names that torch gives them."""
