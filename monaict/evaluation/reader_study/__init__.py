"""A blinded reader study: its stored form, the scoring page, and the analysis."""
