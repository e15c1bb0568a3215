# Times mixsqp, with its defaults, on a likelihood matrix that is already built.
# Usage: Rscript mixsqp_matrix.R FILE ROWS, where FILE holds the matrix by columns, as doubles.
suppressMessages(library(mixsqp))
arguments <- commandArgs(trailingOnly = TRUE)
values <- readBin(arguments[1], "double", file.size(arguments[1]) / 8)
L <- matrix(values, nrow = as.integer(arguments[2]))
set.seed(1)
time <- system.time(weights <- mixsqp(L, control = list(verbose = FALSE))$x)[["elapsed"]]
cat(sprintf("%.6f %.10f\n", time, sum(log(L %*% (weights / sum(weights))))))
