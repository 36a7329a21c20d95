"""Estimates the noise of an image: its level, its profile and the defects of its sensor."""
