"""Arrays of tracks: in memory, or in NumPy, pickle, HDF5 and MATLAB files."""
