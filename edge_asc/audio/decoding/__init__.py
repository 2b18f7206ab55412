"""Decoders for the bytes of a file, pipe or stream. The entry point is `audio.files`."""
