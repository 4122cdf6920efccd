"""Biswal, Elamvazhuthi and Sonthalia, "Universal Approximation of Mean-Field Models via
Transformers".
"""
