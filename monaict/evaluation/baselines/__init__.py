"""Classical denoisers, to compare networks with."""
