"""Estimates the parameters of a model from images."""
