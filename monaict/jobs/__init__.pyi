from .inference import InferenceJobQueue as InferenceJobQueue
from .inference import partition_series as partition_series
from .series_queue import Job as Job
from .series_queue import SeriesJobQueue as SeriesJobQueue
