from . import plots as plots
from ._compare import write_comparison as write_comparison
from ._run import read_run as read_run
from ._run import write_run as write_run
from ._topics import topics as topics
