"""Decoders and sinks that end on a GPU."""
