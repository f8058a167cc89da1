# The binary prints its own completions, so these never go stale.
retryd completions fish | source
