"""The plots. `swarmfield.plots` lists the public ones."""
