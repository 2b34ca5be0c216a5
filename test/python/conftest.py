import os

from xtir.tools.process import collect_rarely

collect_rarely()
# Tests compile for themselves, and leave nothing in the user's cache. Those of the cache give it a folder.
os.environ["XTIR_CACHE_DIR"] = ""
