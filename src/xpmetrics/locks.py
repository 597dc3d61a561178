"""Fork-safe locks, and protection of imports and compilation from KeyboardInterrupt."""

# Before-fork hooks run in reverse order of registration. `concurrent.futures.thread` and `logging`, which it imports,
# register hooks that acquire their own locks. They are imported first so that `_acquire_all_locks` runs before those
# hooks: it waits for the thread that holds `_LOAD_LOCK`, which may need their locks.
import concurrent.futures.thread  # noqa: F401
import functools
import itertools
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Counts objects share a fixed pool of locks, so that the before-fork hook can acquire all of them.
_COUNTS_LOCKS = [threading.RLock() for _ in range(64)]
_LOAD_LOCK = threading.RLock()
_lock_cycle = itertools.cycle(_COUNTS_LOCKS)


def get_next_lock() -> "threading.RLock":
    """Return a lock for a new counts object. Locks are shared, so holding two at once can deadlock."""
    return next(_lock_cycle)


def synchronized[**Parameters, Value](method: Callable[Parameters, Value]) -> Callable[Parameters, Value]:
    """Decorate a method so that it runs while holding `self._lock`.

    From Python 3.14, a KeyboardInterrupt can arrive after `with` has acquired a lock and before it protects the block.
    """

    @functools.wraps(method)
    def call_with_lock(*arguments: Parameters.args, **options: Parameters.kwargs) -> Value:
        lock = arguments[0]._lock  # type: ignore[attr-defined]
        try:
            lock.acquire()
            return method(*arguments, **options)
        finally:
            try:  # noqa: SIM105 - A signal could interrupt the Python code of `suppress` before the release.
                lock.release()
            except RuntimeError:  # `acquire` was interrupted while another thread held the lock.
                pass

    return call_with_lock


@contextmanager
def defer_interrupts() -> Iterator[None]:
    """Defer SIGINT and `fork` until the block exits. A partial import or compilation would break every later call."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    handler = signal.getsignal(signal.SIGINT) if is_main_thread else None
    if not callable(handler):
        with _LOAD_LOCK:
            yield
        return
    interrupts = []
    signal.signal(signal.SIGINT, lambda *interrupt: interrupts.append(interrupt))
    try:
        with _LOAD_LOCK:
            yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if interrupts:
            handler(*interrupts[0])


def _acquire_all_locks() -> None:
    for lock in (*_COUNTS_LOCKS, _LOAD_LOCK):
        lock.acquire()


def _release_all_locks() -> None:
    for lock in (*_COUNTS_LOCKS, _LOAD_LOCK):
        lock.release()


if sys.platform != "win32":
    os.register_at_fork(
        before=_acquire_all_locks, after_in_parent=_release_all_locks, after_in_child=_release_all_locks
    )
