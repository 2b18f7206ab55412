"""Live audio sources: a microphone, a network stream, a pipe, file playback and the demo."""
