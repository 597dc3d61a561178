"""A minimal thread pool for kernels that release the GIL.

Numba's own threading layers each abort either after `fork` or when called from two threads.
"""

import os
import sys
import threading
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import Any

_MAX_THREAD_COUNT = 16  # Memory bandwidth saturates below this thread count.


class _Task:
    """A call that any thread may claim, including the submitting thread, so a busy pool never blocks a caller."""

    def __init__(self, function: Callable[[Any], Any], item: Any) -> None:
        self._pending_calls = [(function, item)]
        self._completion_lock = threading.Lock()
        self._completion_lock.acquire()
        self._value: Any = None
        self._error: BaseException | None = None

    def run_if_pending(self) -> None:
        try:
            function, item = self._pending_calls.pop()
        except IndexError:
            return
        try:
            self._value = function(item)
        except BaseException as error:  # Re-raised by `wait_for_result`.
            self._error = error
        self._completion_lock.release()

    def cancel_if_pending(self) -> None:
        self._pending_calls.clear()

    def wait_for_result(self) -> Any:
        self.run_if_pending()
        self._completion_lock.acquire()
        if self._error is not None:
            raise self._error
        return self._value


class _ThreadPool:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.queue: SimpleQueue[_Task] = SimpleQueue()
        self.thread_count = 0

    def submit_tasks(self, tasks: list[_Task]) -> None:
        while self.thread_count < len(tasks):
            self.thread_count += 1
            threading.Thread(target=self._run_worker, name="xpmetrics", daemon=True).start()
        for task in tasks:
            self.queue.put(task)

    def _run_worker(self) -> None:
        while True:
            self.queue.get().run_if_pending()


_pool = _ThreadPool()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_pool.reset)


def get_max_thread_count() -> int:
    """Return the maximum thread count that CPU affinity and `OMP_NUM_THREADS` allow."""
    core_count = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    requested_count = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return max(1, min(core_count, int(requested_count) if requested_count.isdigit() else _MAX_THREAD_COUNT))


def map_partitions[Item, Value](
    function: Callable[[Sequence[Item]], Value], items: Sequence[Item], thread_count: int
) -> list[Value]:
    """Split `items` into at most `thread_count` contiguous partitions, and call `function` on each in parallel.

    The partitioning is static, so floating-point sums are reproducible.
    """
    partition_count = min(thread_count, len(items))
    if partition_count <= 1:
        return [function(items)]
    partitions = [
        items[len(items) * i // partition_count : len(items) * (i + 1) // partition_count]
        for i in range(partition_count)
    ]
    tasks = [_Task(function, partition) for partition in partitions[1:]]
    _pool.submit_tasks(tasks)
    try:
        return [function(partitions[0]), *(task.wait_for_result() for task in tasks)]
    finally:
        for task in tasks:
            task.cancel_if_pending()


def map_items_in_parallel[Item, Value](
    function: Callable[[Item], Value], items: Sequence[Item], byte_count: int
) -> list[Value]:
    """Map `function` over `items`, in parallel if `byte_count` is large enough to amortize the thread overhead."""
    thread_count = choose_thread_count(byte_count)
    if thread_count == 1:
        return list(map(function, items))
    partition_results = map_partitions(lambda partition: list(map(function, partition)), items, thread_count)
    return [value for partition in partition_results for value in partition]


def choose_thread_count(byte_count: int) -> int:
    """Return the thread count for a task whose cost equals that of reading `byte_count` bytes."""
    return 1 if byte_count < 1 << 22 else min(get_max_thread_count(), byte_count >> 21)
