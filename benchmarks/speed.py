"""Run every speed benchmark, one after another."""

import subprocess
import sys
from pathlib import Path

NAMES = "training inference loading scoring masks explain builders commands crowding"

if __name__ == "__main__":
    for name in NAMES.split():
        print(f"\n== {name}", flush=True)
        subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py")], check=False)
