"""Totals under masks, taken of each chunk as it is decoded."""
