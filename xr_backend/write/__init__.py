"""Writing. A write is planned and checked, carried out, and committed, in that order."""
