"""Follows docs/tutorial.md as written, in an empty folder, with the snugnet that is installed beside this Python.

python tests/tutorial.py
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "tutorial.md"


def follow(folder):
    """Save each listing under the name on its first line, run each shell block, and check the promised last words."""
    text = PAGE.read_text(encoding="utf-8")
    environment = {**os.environ, "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
    printed = ""
    for language, block in re.findall(r"^```(\w*)\n(.*?)^```", text, re.M | re.S):
        if language in ("python", "c"):
            Path(folder, block.split()[1]).write_text(block, encoding="utf-8")
        elif language == "sh":
            options = {"cwd": folder, "env": environment, "stdin": subprocess.DEVNULL, "timeout": 600}
            done = subprocess.run(["bash", "-ec", block], capture_output=True, text=True, **options)
            assert done.returncode == 0, f"{block}\nended with {done.returncode}:\n{done.stdout}{done.stderr}"
            printed += done.stdout
    assert printed.splitlines()[-1] == re.search(r"It prints `(.*?)`", text)[1]
    return printed


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(follow(scratch))
