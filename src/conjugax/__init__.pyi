from . import chains as chains
from . import errors as errors
from . import families as families
