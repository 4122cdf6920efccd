"""Pair kernels by linear algebra, which several methods of fitting use."""
