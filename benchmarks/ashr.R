# Seconds for ash, whose result holds its table without intervals, and its log-likelihood.
arguments <- commandArgs(trailingOnly = TRUE)
values <- readBin(arguments[1], "double", file.size(arguments[1]) / 8)
n <- length(values) / 2
invisible(ashr::ash(values[1:100], values[n + 1:100]))
time <- system.time(fit <- ashr::ash(values[1:n], values[n + 1:n], mixcompdist = arguments[2]))
cat(time[["elapsed"]], sprintf("%.4f", ashr::get_loglik(fit)), "\n")
