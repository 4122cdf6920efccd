"""Whole studies, written on the public API."""
