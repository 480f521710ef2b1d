"""The `gantry` program of this build, or the one in $GANTRY_PROGRAM."""

import os
import subprocess
from pathlib import Path

from processes.process import RunError

ROOT = Path(__file__).resolve().parents[2]
JOB_TIMEOUT_SECONDS = 1800
PROGRAM = os.environ.get("GANTRY_PROGRAM", str(ROOT / "build/release/bin/gantry"))


def gantry(*arguments: str) -> str:
    done = subprocess.run(
        [PROGRAM, *arguments],
        capture_output=True,
        text=True,
        timeout=JOB_TIMEOUT_SECONDS,
        check=False,
    )
    if done.returncode != 0:
        raise RunError(f"gantry {' '.join(arguments)} ended in {done.returncode}\n{done.stderr}")
    return done.stdout
