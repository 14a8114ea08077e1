"""The codecs that xr_backend knows. Metadata can name no other."""
