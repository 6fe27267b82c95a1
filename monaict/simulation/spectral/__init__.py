"""Photon-counting CT: material maps in, virtual monoenergetic images out."""

from monaict.simulation.spectral.materials import Materials, assign_materials, hu_per_mg_ml
from monaict.simulation.spectral.protocol import SpectralProtocol
from monaict.simulation.spectral.vmi import Vmi, simulate_vmi

__all__ = ["Materials", "SpectralProtocol", "Vmi", "assign_materials", "hu_per_mg_ml", "simulate_vmi"]
