"""Uses of names that other libraries keep private. Each says when it can go."""
