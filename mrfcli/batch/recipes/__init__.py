"""The register of image commands. Each has a module here whose `RECIPE` declares it."""

# Command: the word that its outputs' names get.
TAGS = {"denoise": "denoised", "segment": "segmented", "binarize": "binarized", "refine": "refined"}
