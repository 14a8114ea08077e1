"""What a write is to do, checked against the store. Nothing here changes a byte."""
