"""PKAID-Net (Chang et al.): denoising of a monoenergetic image with the 70 keV image as a prior."""

from monaict.networks.pkaid.denoisers import OctaveBandDenoiser, ResidualDenoiser
from monaict.networks.pkaid.network import PKAIDNet
from monaict.networks.pkaid.training import AllChannels, match_prior_input
from monaict.networks.pkaid.unet import UNet

__all__ = ["AllChannels", "OctaveBandDenoiser", "PKAIDNet", "ResidualDenoiser", "UNet", "match_prior_input"]
