"""The report, animations, and the figures of the experiments."""
