"""Runs the examples of the embedding pages, in order. A `text` block is the output of the block before it.

A `c` or `cmake` block is written to the file that its first line names. A block marked `gpu` needs a real one.
"""

import contextlib
import io
import re
import subprocess
from pathlib import Path
from typing import Any

import pytest

ROOT = Path(__file__).parents[2]


def run_page(page: str, folder: Path, has_gpu: bool = False) -> None:
    for name in ["apps", "examples"]:
        (folder / name).symlink_to(ROOT / name)
    variables: dict[str, Any] = {}
    output, ran = None, 0
    for language, mark, text in re.findall(r"^```(\w+)( gpu)?\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S):
        if mark and not has_gpu:
            output = None
        elif language == "text":
            assert output is None or output == text
        elif language == "python":
            with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()) as printed:
                exec(text, variables)
            output, ran = printed.getvalue(), ran + 1
        elif language == "sh":
            done = subprocess.run(["bash", "-ec", text], cwd=folder, stdout=subprocess.PIPE, text=True, check=True)
            output, ran = done.stdout, ran + 1
        else:
            (folder / text.split()[1]).write_text(text)
    assert ran > 2


@pytest.mark.parametrize("page", ["docs/python.md", "docs/c.md"])
def test_the_examples_run(page: str, tmp_path: Path) -> None:
    run_page(page, tmp_path)
