"""Values that are worked out on first use, by one thread."""

import os
import threading
from functools import cached_property
from typing import Any


class shared_property[Value](cached_property[Value]):
    """A `cached_property` that threads wait for, where each would build a copy."""

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        # A forked child must not wait for its parent's threads.
        state, key = vars(instance), f"_{self.attrname}_lock_{os.getpid()}"
        try:
            with state.setdefault(key, threading.Lock()):
                return super().__get__(instance, owner)
        finally:
            state.pop(key, None)
