"""Adu and Gharesifard, "Approximate Controllability of Continuity Equation of Transformers"."""
