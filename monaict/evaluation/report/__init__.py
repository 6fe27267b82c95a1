"""The self-contained page that `evaluate` and `qa` write."""
