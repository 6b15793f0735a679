# Serve glmnet's paths to external.py, which describes the steps.
if (!requireNamespace("glmnet", quietly = TRUE)) quit()
input <- file("stdin", "r")
reply <- function(line = "done") {
  cat(line, "\n")
  flush(stdout())
}
reply(as.character(packageVersion("glmnet")))

while (length(name <- readLines(input, 1))) {
  data <- file(name, "rb")
  read <- function(count) readBin(data, "double", count)
  n <- read(1); p <- read(1); k <- read(1); threshold <- read(1); logistic <- read(1)
  X <- matrix(read(n * p), n, p); y <- read(n); l1 <- read(k); l2 <- read(k)
  close(data)
  # glmnet divides a Gaussian y by its standard deviation, which rescales the penalty on squares alone.
  total <- l1 + l2 * if (logistic) 1 else sqrt(mean((y - mean(y))^2))
  reply()

  readLines(input, 1)
  fit <- suppressWarnings(glmnet::glmnet(
    X, y, family = if (logistic) "binomial" else "gaussian",
    alpha = l1[1] / total[1], lambda = total / n, standardize = FALSE,
    thresh = threshold, maxit = 1e7, type.gaussian = if (n > p && k > 1) "covariance" else "naive"
  ))
  reply()

  readLines(input, 1)
  writeBin(as.vector(rbind(as.matrix(fit$beta), fit$a0)), name)
  reply()
}
