"""What stored bytes mean: our own codecs, and those that a user allows in `extra_codecs=`."""
