from .distributed import wrap_data_parallel as wrap_data_parallel
from .events import DivergedError as DivergedError
from .events import ModelSnapshot as ModelSnapshot
from .events import TrainingEvents as TrainingEvents
from .scheduler import TrainingScheduler as TrainingScheduler
from .trainer import StepTrainer as StepTrainer
