"""Fitting a Model to Tracks within a budget."""
