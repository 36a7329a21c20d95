"""The command line. A command's module imports NumPy and the like only once it runs, so help is quick."""
