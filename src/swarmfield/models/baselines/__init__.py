"""The networks that Biswal, Elamvazhuthi and Sonthalia compare in their Table 1."""
