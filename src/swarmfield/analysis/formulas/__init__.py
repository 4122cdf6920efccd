"""The search for a short formula that matches a learned law."""
