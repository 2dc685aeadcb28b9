"""Runs a function over shards or files on Ray Data. Each call reads and writes whole shards through the store."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import ray
import ray.data
from ray import cloudpickle

from ..errors import InputError


def map_shards(
    function: Callable[..., Any], jobs: Sequence[tuple[Any, ...]], cpus: float, gpus: float
) -> Iterator[tuple[int, Any]]:
    """Each job's number and result, as it finishes."""
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    references = [ray.put(job) for job in jobs]

    def work(batch: pa.Table) -> pa.Table:
        try:
            result = function(*ray.get(references[batch["id"][0].as_py()]))
        except InputError as error:  # sent as a value, so that it arrives as the message that it is
            result = error
        return batch.append_column("result", pa.array([cloudpickle.dumps(result)], pa.large_binary()))

    numbers = ray.data.from_arrow([pa.table({"id": [number]}) for number in range(len(jobs))])
    done = numbers.map_batches(work, batch_size=None, batch_format="pyarrow", num_cpus=cpus, num_gpus=gpus)
    for batch in done.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
        for row in pa.table(batch).to_pylist():
            if isinstance(result := cloudpickle.loads(row["result"]), InputError):
                raise result
            yield row["id"], result
