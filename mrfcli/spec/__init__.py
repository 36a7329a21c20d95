"""Specs: their schema, the presets, and how files, settings and flags are layered on a preset."""
