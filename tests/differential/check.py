"""Checks the exported batches beside this file: python3 check.py PATH/TO/raddle [TARGET]"""

import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def outcome(command: list[str], folder: Path) -> str:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    place = re.search(r"batch\.rad:(\d+):", done.stderr)
    if done.returncode == 0:
        return done.stdout.replace("-0.0", "0.0")
    if done.returncode == 1 and place:
        return f"a fault on line {place[1]}"
    return f"status {done.returncode}: {done.stderr}"


def agrees(raddle: Path, target: str, folder: Path) -> bool:
    for run in json.loads((folder / "runs.json").read_text()):
        command = [str(raddle), "run", "batch.rad", "--json", "--no-fallback", "--target", target, *run["arguments"]]
        found, wanted = outcome(command, folder), run["outcome"]
        if found != wanted:
            at = next((at for at, (a, b) in enumerate(zip(found, wanted, strict=False)) if a != b), 0)
            place, start = re.findall(r'"(p\d+)"', wanted[:at])[-1:], max(at - 40, 0)
            print(f"{folder.name} {command[-1]} {place}: found {found[start:][:400]}\n  wanted {wanted[start:][:120]}")
            return False
    return True


def main() -> int:
    raddle, target = Path(sys.argv[1]).resolve(), sys.argv[2] if len(sys.argv) > 2 else "cuda"
    folders = sorted(path.parent for path in Path(__file__).parent.glob("*/runs.json"))
    with ThreadPoolExecutor(12) as pool:
        verdicts = list(pool.map(lambda folder: agrees(raddle, target, folder), folders))
    print(f"{sum(verdicts)} of {len(verdicts)} batches agree on {target}")
    return 0 if verdicts and all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
