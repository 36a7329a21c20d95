"""Pictures of results: convergence figures, and the HTML report of an experiment."""
