"""The outputs for decisions: a terminal, a pipe, a log, hook commands, systemd and MQTT."""
