"""Reducing chunks under masks, without making a block of them."""
