# Print posterior's diagnostics of one set of chains as JSON. freeze.py calls this.
suppressMessages(library(posterior))
args <- commandArgs(trailingOnly = TRUE)
x <- matrix(readBin(args[1], "double", file.size(args[1]) / 8), ncol = as.integer(args[2]))

calls <- alist(
  "rhat rank" = rhat(x),
  "rhat split" = rhat_basic(x),
  "rhat identity" = rhat_basic(x, split = FALSE),
  "rhat_nested identity" = rhat_nested(x, superchain_ids = rep_len(1:2, ncol(x))),
  "ess bulk" = ess_bulk(x),
  "ess tail" = ess_tail(x),
  "ess mean" = ess_mean(x),
  "ess identity" = ess_basic(x, split = FALSE),
  "ess sd" = ess_sd(x),
  "ess median" = ess_median(x),
  "ess quantile" = ess_quantile(x, 0.3),
  "mcse mean" = mcse_mean(x),
  "mcse sd" = mcse_sd(x),
  "mcse median" = mcse_median(x),
  "mcse quantile" = mcse_quantile(x, 0.3)
)
values <- lapply(calls, function(call) {
  sprintf("%.17g", tryCatch(suppressWarnings(eval(call)), error = function(e) NA_real_))
})
values$versions <- list(R = format(getRversion()), posterior = format(packageVersion("posterior")))
cat(jsonlite::toJSON(values, auto_unbox = TRUE))
