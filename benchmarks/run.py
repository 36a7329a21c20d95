"""Runs every benchmark, each file in a process of its own: `python benchmarks/run.py --data FOLDER`."""

import subprocess
import sys
from pathlib import Path

if __name__ == "__main__":
    failed = []
    for script in sorted(Path(__file__).parent.glob("*.py")):
        if script.stem not in ("harness", "run"):
            print(f"\n## {script.stem}", flush=True)
            if subprocess.run([sys.executable, script, *sys.argv[1:]]).returncode:
                failed.append(script.name)
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
