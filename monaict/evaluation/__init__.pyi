from .comparison.run import compare_scans as compare_scans
from .ignite_metrics import ImageMetric as ImageMetric
from .noise_gain import NoiseGainMetric as NoiseGainMetric
