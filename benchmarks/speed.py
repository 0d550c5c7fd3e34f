"""Run every speed benchmark, one after another."""

import subprocess
import sys
from pathlib import Path

if __name__ == "__main__":
    for name in ("training", "inference", "loading", "scoring", "builders", "commands", "networks"):
        print(f"\n== {name}", flush=True)
        subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py")], check=False)
