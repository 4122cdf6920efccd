"""Steering measures on the sphere with a transformer's weights.

After Adu and Gharesifard, "Approximate Controllability of Continuity Equation of Transformers".
"""
