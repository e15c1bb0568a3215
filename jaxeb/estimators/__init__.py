"""One file per estimator: the statistics, with the iteration left to the solvers."""
