"""What each function and command does: optimize, predict, evaluate, compare and serve."""
