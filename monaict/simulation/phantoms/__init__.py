"""Seeded 3-D phantoms: the built-in data for training, tests and the demo."""

from monaict.simulation.phantoms.body import body_phantom
from monaict.simulation.phantoms.cardiac import cardiac_phantom
from monaict.simulation.phantoms.phantom import Landmark, Phantom

__all__ = ["Landmark", "Phantom", "body_phantom", "cardiac_phantom"]
