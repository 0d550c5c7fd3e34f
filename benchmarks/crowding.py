"""`demo` on a quiet machine, and beside one busy process for each core."""

import argparse
import subprocess
from contextlib import ExitStack
from tempfile import TemporaryDirectory

from gamblerlab.cores import usable_cores
from timing import measure, ours, report, script


def demo(busy, options):
    with TemporaryDirectory() as folder, ExitStack() as stack:
        for _ in range(busy):
            process = stack.enter_context(subprocess.Popen(script("while True: pass")))
            stack.callback(process.kill)
        return measure(ours("demo", "--out", folder, *options), repeats=1)


def main():
    _, options = argparse.ArgumentParser(description=__doc__).parse_known_args()
    quiet = demo(0, options)
    report("quiet", quiet)
    report("beside one busy process for each core", demo(usable_cores(), options), quiet)


if __name__ == "__main__":
    main()
