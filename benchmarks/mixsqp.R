# Times mixsqp, with its defaults, from raw arrays to posterior means.
# Usage: Rscript mixsqp.R FILE POINTS REPEATS, where FILE holds doubles: the estimates, then the se.
suppressMessages(library(mixsqp))
arguments <- commandArgs(trailingOnly = TRUE)
values <- matrix(readBin(arguments[1], "double", file.size(arguments[1]) / 8), ncol = 2)

fit <- function(x, se) {
  grid <- seq(min(x), max(x), length.out = as.integer(arguments[2]))
  L <- exp(-0.5 * (outer(x, grid, "-") / se)^2) / (se * sqrt(2 * pi))
  weights <- mixsqp(L, control = list(verbose = FALSE))$x
  weights <- weights / sum(weights)
  density <- drop(L %*% weights)
  list(means = drop(L %*% (weights * grid)) / density, log_likelihood = sum(log(density)))
}

set.seed(1)
invisible(fit(head(values[, 1], 50), head(values[, 2], 50)))
times <- numeric(0)
for (i in seq_len(as.integer(arguments[3]))) {
  times[i] <- system.time(result <- fit(values[, 1], values[, 2]))[["elapsed"]]
}
cat(sprintf("%.6f %.10f\n", median(times), result$log_likelihood))
