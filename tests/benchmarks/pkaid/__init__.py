"""Measurements of PKAID-Net on data that no training has used."""
