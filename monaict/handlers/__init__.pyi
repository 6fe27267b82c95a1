from .best_model import BestModelHandler as BestModelHandler
from .bundle_export import BundleExportHandler as BundleExportHandler
from .checkpoint import CheckpointHandler as CheckpointHandler
from .checkpoint import get_work_directory as get_work_directory
from .ema import EMAHandler as EMAHandler
from .refresher import TargetRefresher as TargetRefresher
from .series_writer import SeriesWriterHandler as SeriesWriterHandler
from .tensorboard import TensorBoardHandler as TensorBoardHandler
