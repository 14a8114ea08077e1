"""Making a write show, whole or not at all, beside other writers."""
