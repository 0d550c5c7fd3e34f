"""A TensorBoard event file.

TensorBoard's own writer opens the file again for each scalar, and a resumed run replays a million.
"""

import time
from collections.abc import Mapping
from pathlib import Path

from tensorboard.compat.proto import event_pb2, summary_pb2, types_pb2
from tensorboard.summary.writer.record_writer import RecordWriter


class Curves:
    """Takes the place of the event files in `folder`."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        for old in folder.glob("events.out.tfevents.*"):
            old.unlink()
        name = f"events.out.tfevents.{int(time.time())}.gamblerlab"
        self._records = RecordWriter((folder / name).open("wb"))
        self._described: set[str] = set()
        self._write(event_pb2.Event(file_version="brain.Event:2"))

    def add(self, step: int, scalars: Mapping[str, float]) -> None:
        event = event_pb2.Event(step=step)
        for tag, scalar in scalars.items():
            value = event.summary.value.add(tag=tag)
            value.tensor.dtype = types_pb2.DT_FLOAT
            value.tensor.float_val.append(scalar)
            if tag not in self._described:
                self._described.add(tag)
                value.metadata.plugin_data.plugin_name = "scalars"
                value.metadata.data_class = summary_pb2.DATA_CLASS_SCALAR
        self._write(event)

    def _write(self, event: event_pb2.Event) -> None:
        event.wall_time = time.time()
        self._records.write(event.SerializeToString())

    def flush(self) -> None:
        self._records.flush()

    def close(self) -> None:
        self._records.close()
