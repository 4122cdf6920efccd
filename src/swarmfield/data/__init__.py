"""Observations in long form, and what can be derived from them. Imports no torch."""
