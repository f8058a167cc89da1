# The binary prints its own completions, so these never go stale.
eval "$(retryd completions bash)"
