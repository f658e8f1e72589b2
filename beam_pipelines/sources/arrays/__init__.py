"""Images held as the rows of arrays: NumPy, HDF5, MATLAB, pickles and the classic sets."""
