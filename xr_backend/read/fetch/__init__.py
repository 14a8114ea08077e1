"""From tiles to their stored bytes."""
