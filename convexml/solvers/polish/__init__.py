"""From a solver's point to one that is exact on its active set."""
