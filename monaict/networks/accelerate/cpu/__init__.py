"""The fast CPU path: float32 convolution by tiled Fourier transforms. See docs/reference/acceleration.md."""

from monaict.networks.accelerate.cpu.bands import AcceleratedBandDenoiser
from monaict.networks.accelerate.cpu.layer import AcceleratedConvolutionBlock
from monaict.networks.accelerate.cpu.low_pass import AcceleratedLowPass
from monaict.networks.accelerate.cpu.module import AcceleratedModule
from monaict.networks.accelerate.cpu.unet import AcceleratedUNet
from monaict.networks.accelerate.cpu.workspace import Workspace
from monaict.networks.layers import ConvolutionBlock
from monaict.networks.low_pass import LowPass
from monaict.networks.pkaid import OctaveBandDenoiser, UNet

__all__ = ["MODULE_REPLACEMENTS", "AcceleratedModule", "Workspace"]

MODULE_REPLACEMENTS: dict[type, type] = {
    ConvolutionBlock: AcceleratedConvolutionBlock,
    LowPass: AcceleratedLowPass,
    UNet: AcceleratedUNet,
    OctaveBandDenoiser: AcceleratedBandDenoiser,
}
