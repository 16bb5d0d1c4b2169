"""Settings: read, checked once and typed. Nothing here imports torch."""
