"""Sweeps over inputs and settings, described by one YAML file."""
