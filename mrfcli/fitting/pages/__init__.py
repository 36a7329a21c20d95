"""From a scan to the energy whose minimum is its ink."""
