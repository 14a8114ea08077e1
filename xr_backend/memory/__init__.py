"""Where blocks live."""
