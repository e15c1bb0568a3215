# Prints one peer's warm seconds and its log-likelihood, or NA for what is not to be had.
# Usage: Rscript peers.R PEER FILE ROWS [OUT], where FILE holds a matrix of doubles by columns: the
# estimates and the se or, for "likelihoods", those. With OUT, it only writes the means there.
arguments <- commandArgs(trailingOnly = TRUE)
values <- readBin(arguments[2], "double", file.size(arguments[2]) / 8)
values <- matrix(values, nrow = as.integer(arguments[3]))

result <- function(means, log_likelihood = NA) list(means = means, log_likelihood = log_likelihood)
likelihoods <- function(d, grid) {
  exp(-0.5 * (outer(d[, 1], grid, "-") / d[, 2])^2) / (d[, 2] * sqrt(2 * pi))
}
span <- function(d, points) seq(min(d[, 1]), max(d[, 1]), length.out = points)
mixture <- function(L, grid, weights = mixsqp::mixsqp(L, control = list(verbose = FALSE))$x) {
  density <- drop(L %*% weights)
  result(drop(L %*% (weights * grid)) / density, sum(log(density / sum(weights))))
}
ash <- function(d, ...) {
  fit <- ashr::ash(d[, 1], d[, 2], ...)
  result(fit$result$PosteriorMean, c(fit$loglik, NA)[1])
}
peers <- list(
  mixsqp = function(d) mixture(likelihoods(d, grid <- span(d, 300)), grid),
  columns = function(d) mixture(likelihoods(d, grid <- seq(-8, 8, length.out = 30)), grid),
  likelihoods = function(L) mixture(L, seq_len(ncol(L))),
  metafor = function(d) result(metafor::blup(metafor::rma(d[, 1], sei = d[, 2]))$pred),
  pn = function(d) result(coef(ebnm::ebnm_point_normal(d[, 1], d[, 2]))),
  pl = function(d) result(coef(ebnm::ebnm_point_laplace(d[, 1], d[, 2]))),
  ash = function(d) ash(d, mixcompdist = "normal", outputlevel = "PosteriorMean"),
  ash_normal = function(d) ash(d, mixcompdist = "normal"),
  ash_uniform = function(d) ash(d, mixcompdist = "uniform"),
  deconv = function(d) {
    grid <- span(d, 100)
    weights <- deconvolveR::deconv(grid, d[, 1], family = "Normal")$stats[, "g"]
    mixture(dnorm(outer(d[, 1], grid, "-")), grid, weights)
  }
)

set.seed(1)
run <- function(d) suppressWarnings(peers[[arguments[1]]](d))
if (length(arguments) > 3) {
  write.csv(cbind(values, run(values)$means), arguments[4])
} else {
  tryCatch({
    few <- if (arguments[1] == "likelihoods") diag(3) + 1 else head(values, 200)
    for (warming in 1:2) run(few)
    times <- numeric(0)
    while (sum(times) < 1) {
      start <- Sys.time()
      found <- run(values)
      times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
    }
    cat(sprintf("%.8f %.10f\n", median(times), found$log_likelihood))
  }, packageNotFoundError = function(error) cat("NA NA\n"))
}
