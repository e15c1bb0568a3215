# Prints the warm seconds of one peer, from arrays to posterior means, or NA if it is not installed.
# Usage: Rscript peers.R PEER FILE, where FILE holds doubles: the estimates, then the se.
arguments <- commandArgs(trailingOnly = TRUE)
values <- matrix(readBin(arguments[2], "double", file.size(arguments[2]) / 8), ncol = 2)

mixture <- function(x, se, grid) {
  L <- dnorm(outer(x, grid, "-") / se) / se
  weights <- mixsqp::mixsqp(L, control = list(verbose = FALSE))$x
  drop(L %*% (weights * grid)) / drop(L %*% weights)
}
peers <- list(
  mixsqp = function(x, se) mixture(x, se, seq(min(x), max(x), length.out = 300)),
  matrix = function(x, se) mixture(x, se, seq(-8, 8, length.out = 30)),
  metafor = function(x, se) metafor::blup(metafor::rma(x, sei = se)),
  pn = function(x, se) ebnm::ebnm_point_normal(x, se),
  pl = function(x, se) ebnm::ebnm_point_laplace(x, se),
  ash = function(x, se) ashr::ash(x, se, mixcompdist = "normal", outputlevel = "PosteriorMean"),
  deconv = function(x, se) {
    grid <- seq(min(x), max(x), length.out = 100)
    weights <- deconvolveR::deconv(grid, x, family = "Normal")$stats[, "g"]
    L <- dnorm(outer(x, grid, "-"))
    drop(L %*% (weights * grid)) / drop(L %*% weights)
  }
)

# With a third argument, the whole process is what is timed.
run <- function(rows) suppressWarnings(peers[[arguments[1]]](values[rows, 1], values[rows, 2]))
if (length(arguments) > 2) {
  write.csv(cbind(values, run(TRUE)), arguments[3])
} else {
  tryCatch({
    invisible(run(1:200))
    calls <- 0
    start <- Sys.time()
    while ((passed <- as.numeric(Sys.time() - start, units = "secs")) < 0.3) {
      run(TRUE)
      calls <- calls + 1
    }
    cat(passed / calls, "\n")
  }, packageNotFoundError = function(error) cat("NA\n"))
}
