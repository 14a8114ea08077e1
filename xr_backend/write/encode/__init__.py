"""From a variable to its stored values, attributes and codecs, with its meaning kept."""
