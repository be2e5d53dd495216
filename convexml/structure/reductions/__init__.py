"""Changes that keep the optimum. Each has the way back beside the way forward."""
