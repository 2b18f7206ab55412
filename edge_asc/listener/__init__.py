"""The listener: reads a source, makes decisions, and passes them to the sinks."""
