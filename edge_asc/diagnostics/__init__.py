"""The `doctor` and `record` commands, which check and record an audio source."""
