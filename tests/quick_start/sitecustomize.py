"""Python runs this first in the tests' processes, many of which do little but import torch.

Searching torch's objects for garbage, during the import and at the exit, takes a fifth of such a process's time.
The installed wheel's sweep runs without this file.
"""

import atexit
import gc

gc.set_threshold(50_000)
atexit.register(gc.freeze)
