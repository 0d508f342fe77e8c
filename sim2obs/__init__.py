"""sim2obs: make climate-model fields look like observations.

The names in `__all__` are the public interface. They are those of `pipeline`, the module that Luigi is given.
"""

from pipeline import *  # noqa: F403
from pipeline import __all__ as __all__
