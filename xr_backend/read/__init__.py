"""A read's stages: plan, fetch, decode and sink."""
