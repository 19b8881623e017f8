import atexit
import pickle
from contextlib import nullcontext
from functools import cache
from hashlib import sha256

from cachetools import LRUCache

from windvane.sources.grib.decoder import GribDecoder


class CachingDecoder(GribDecoder):
    """Caches its results, since most tests fetch the same simulated cycle."""

    def __init__(self):
        super().__init__()
        self._results = LRUCache(1000)

    def _decode_message(self, *request):
        if (key := sha256(pickle.dumps(request)).digest()) not in self._results:
            self._results[key] = pickle.dumps(super()._decode_message(*request))
        return pickle.loads(self._results[key])


@cache
def get_shared_decoder():
    """Return one decoder for all tests: starting its process would take most of a test's time."""
    atexit.register((decoder := CachingDecoder().__enter__()).__exit__, None, None, None)
    return nullcontext(decoder)
