"""Python runs this as it starts, in the processes of the tests' clusters.

A fifth of the time that importing torch and Ray takes goes into looking for garbage, so they look less often.
"""

import gc

gc.set_threshold(1_000_000)
