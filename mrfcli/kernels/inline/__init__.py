"""Helpers that the build pastes into each kernel importing them, so that its loops still vectorise."""
