#compdef retryd
# The binary prints its own completions, which replace this function.
eval "$(retryd completions zsh)"
_retryd "$@"
