"""One array or group: selection, plan, read, unpack, decoders and sinks."""
