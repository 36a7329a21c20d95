"""The jobs themselves: arrays and a spec in, a Result out. The command line is a shell around these."""
