from .fidelity import FidelityLoss as FidelityLoss
from .image_losses import LogMSELoss as LogMSELoss
from .image_losses import ScaledMSELoss as ScaledMSELoss
from .noise_relative import NoiseRelativeLoss as NoiseRelativeLoss
