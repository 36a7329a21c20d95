"""A learned field of experts: the higher-order prior behind the `photo` preset, and descent on it."""
