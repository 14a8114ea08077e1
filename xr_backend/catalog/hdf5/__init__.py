"""NetCDF-4 and other HDF5 files. h5py reads the metadata, so import this only for those."""
