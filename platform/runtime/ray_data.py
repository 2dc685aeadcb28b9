"""Runs a function over shards or files on Ray Data. Each call reads and writes whole shards through the store."""

import pickle
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import ray
import ray.data

from ..errors import InputError, RunError
from .store import Place

ATTEMPTS = 8


def map_shards(
    function: Callable[..., Any], jobs: Sequence[tuple[Any, ...]], cpus: float, gpus: float, storage: Place
) -> Iterator[tuple[int, Any]]:
    """Each job's number and result, as it finishes."""
    references, attempts = [ray.put(job) for job in jobs], storage / f"attempts-{uuid.uuid4().hex[:8]}"

    def attempt(number: int) -> Any:
        # Ray Data would start a task whose process dies again and again, for ever.
        count = attempts / str(number)
        if (before := count.read_json() if count.exists() else 0) >= ATTEMPTS:
            raise RunError(
                f"A task's process died {ATTEMPTS} times, most likely for lack of memory. "
                "Lower resources.cpus, or raise resources.shards."
            )
        count.write_json(before + 1)
        return function(*ray.get(references[number]))

    def work(batch: pa.Table) -> pa.Table:
        try:
            result = attempt(batch["id"][0].as_py())
        except (InputError, RunError) as error:  # sent as a value, so that it arrives as the message that it is
            result = error
        return batch.append_column("result", pa.array([pickle.dumps(result)], pa.large_binary()))

    numbers = ray.data.from_arrow([pa.table({"id": [number]}) for number in range(len(jobs))])
    numbers.context.enable_progress_bars = numbers.context.print_on_execution_start = False
    # The budget that Ray Data shares out among a pipeline's steps would leave one of two cores idle. There is one step.
    numbers.context.op_resource_reservation_enabled = False
    done = numbers.map_batches(work, batch_size=1, batch_format="pyarrow", num_cpus=cpus, num_gpus=gpus)
    for batch in done.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
        for row in pa.table(batch).to_pylist():
            if isinstance(result := pickle.loads(row["result"]), InputError | RunError):
                raise result
            yield row["id"], result
