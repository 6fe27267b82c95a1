"""Values that several packages share."""

AIR_HU = -1000.0
PRIOR_ENERGY_KEV = 70.0
