"""Decoders and sinks that work in the host's memory."""
