"""Runs a task on files: finds the inputs, names the outputs, and shares the work among cores or machines."""
