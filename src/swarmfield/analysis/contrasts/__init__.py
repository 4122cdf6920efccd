"""Whether the law differs between the levels of a treatment."""
