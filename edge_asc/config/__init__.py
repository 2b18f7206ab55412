"""Settings that the listener, batch classification and diagnostics share, and the config file."""
