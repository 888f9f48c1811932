"""What the scripts in examples/ define."""

import runpy
from pathlib import Path
from typing import Any


def example(script: str, name: str | None = None) -> Any:
    """By default, the function that has the script's name."""
    path = Path(__file__).parents[1] / "examples" / f"{script}.py"
    return runpy.run_path(str(path))[name or script]
