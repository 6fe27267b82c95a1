"""Image metrics, physics metrics, baselines and the report."""
