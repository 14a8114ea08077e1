"""How an array was computed, kept so that it can be computed again from less."""
