"""Checking a store: its metadata, and every chunk of every array."""
