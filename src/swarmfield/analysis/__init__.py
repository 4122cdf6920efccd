"""Judging a Field against recordings."""
