"""Reading recordings from files and objects, and writing tables. Imports no torch.

`trackers` has a file for each tracker's format. `tables` and `arrays` read the general formats,
on which the trackers' own are built.
"""
