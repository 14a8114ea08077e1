"""Positions, selections and grids. Pure: nothing here knows of a store."""
