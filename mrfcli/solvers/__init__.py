"""Inference: from a model to labels, marginals and bounds. Solvers know nothing of files or printing."""
