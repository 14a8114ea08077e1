"""What all NetCDF and HDF5 files share, and all of NetCDF-3."""
