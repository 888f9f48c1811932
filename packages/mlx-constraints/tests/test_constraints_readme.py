import re
from pathlib import Path


def test_readme_examples():
    text = (Path(__file__).parents[1] / "README.md").read_text()
    blocks, namespace = re.findall(r"```python\n(.*?)```", text, re.S), {}
    for block in blocks:
        exec(block, namespace)
    assert namespace["constraints"].route == "kernels"
