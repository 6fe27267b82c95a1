"""Networks from HU to HU, and how they are stored."""

from monaict.networks.pkaid import PKAIDNet
from monaict.networks.redcnn import RedCNN

__all__ = ["PKAIDNet", "RedCNN"]
