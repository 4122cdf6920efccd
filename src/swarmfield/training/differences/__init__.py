"""How the individuals of a recording differ, by linear algebra on its pairs."""
