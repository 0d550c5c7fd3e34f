"""Each analysis on a small dataset: the whole process, and its function once loaded."""

import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import gamblerlab
import synthetic
from gamblerlab.data.export import to_coco
from gamblerlab.data.results.coco import write_detections
from gamblerlab.files import write_json
from timing import measure, ours


def main():
    random = np.random.default_rng(0)
    truth = synthetic.labels(200, synthetic.zipf(20), random)
    with TemporaryDirectory() as name:
        data, one, other, out = (
            Path(name, f"{each}.json") for each in ("data", "one", "other", "out")
        )
        write_json(data, to_coco(truth))
        for file in (one, other):
            found = synthetic.detect(truth, synthetic.ease(truth, random), np.zeros(20), random, 40)
            write_detections(file, found, truth.image_ids, truth.category_ids)
        sides, write = ["--baseline", one, "--method", other], ["--out", out, "--overwrite"]
        cases = {
            "evaluate": ([data, one], (data, one), {}),
            "compare": ([data, *sides], (data, one, other), {}),
            "correlate": (
                [data, *sides, "--out", Path(name, "figures"), "--overwrite"],
                (data, one, other),
                {},
            ),
            "guesses": ([data, one, other], (data, [one, other]), {}),
            "difficulty": ([data], (data,), {}),
            "inspect": ([data], (data,), {}),
            "make-noisy-dataset": ([data, "--rate", 0.2, *write], (data, out), {"rate": 0.2}),
            "make-subset": ([data, "--fraction", 0.2, *write], (data, out), {"fraction": 0.2}),
            "make-long-tail": ([data, *write], (data, out), {}),
        }
        print(f"{'':<20}first run   command  function")
        print(f"{'--help':<29}{measure(ours('--help')).seconds:8.2f} s")
        for command, (arguments, given, options) in cases.items():
            os.environ["NUMBA_CACHE_DIR"] = str(Path(name, command))  # nothing compiled yet
            first, later = (measure(ours(command, *arguments), repeats) for repeats in (1, 3))
            function = getattr(gamblerlab, command.replace("-", "_"))
            for _ in range(2):
                began = time.perf_counter()
                function(*given, **options, **({"overwrite": True} if out in given else {}))
            seconds = first.seconds, later.seconds, time.perf_counter() - began
            print(f"{command:<19}" + "".join(f"{each:8.2f} s" for each in seconds), flush=True)


if __name__ == "__main__":
    main()
