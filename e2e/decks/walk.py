"""A random walk in two threads and a child process, which knows its files by absolute paths.

It runs for argv[1] steps, or until the file STOP appears.
"""

import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

here = Path.cwd().resolve()
walkers = [random.Random(seed) for seed in (1, 2)]
print("began", flush=True)
with (here / "steps").open("w") as out, ThreadPoolExecutor(2) as pool:
    for step in range(1, int(sys.argv[1]) + 1):
        moves = pool.map(lambda walker: sum(walker.random() for _ in range(1000)), walkers)
        print(step, *moves, file=out, flush=True)
        if step % 10 == 0:
            (here / "latest.new").write_text(str(step))
            (here / "latest.new").rename(here / "latest")
            assert subprocess.check_output(["cat", here / "latest"]) == str(step).encode()
            if (here / "STOP").exists():
                break
        time.sleep(0.01)
