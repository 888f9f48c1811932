"""Compare seeded random expression forces of every kind with OpenMM's Reference platform.

    python tools/compare_expressions.py --seeds 6

Each seed makes new expressions and a new system, in turn with no box, a rectangular and a triclinic
one, and compiles about twenty kernels. The virial and the derivatives by parameters are compared
with central differences of OpenMM's float64 energy. It fails if an error is over 5e-5.
"""

import argparse
import sys
from pathlib import Path
from unittest import mock

import numpy as np

from mlx_md import _simt

sys.path.append(str(Path(__file__).parents[1] / "packages" / "mlx-md" / "tests"))
from random_forces import BOXES, KINDS, errors, random_case

LIMIT = 5e-5
MEASURES = "forces", "energy", "virial", "derivatives"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=6)
    parser.add_argument("--first", type=int, default=100, help="the first seed")
    parser.add_argument("--plain", action="store_true", help="use plain MLX, and compile nothing")
    options = parser.parse_args()
    if options.plain:
        mock.patch.object(_simt.Route, "use_kernels", return_value=False).start()

    found: dict[str, list[list[float]]] = {kind: [] for kind in KINDS}
    for seed in range(options.first, options.first + options.seeds):
        box = list(BOXES)[seed % len(BOXES)]
        for kind, own in errors(*random_case(seed, KINDS, box)).items():
            found[kind].append([own.get(measure, 0.0) for measure in MEASURES])
            if not np.max(found[kind][-1]) <= LIMIT:
                print(f"seed {seed}, {kind}, box {box}: {own}")
    print(f"{'largest relative error':24}" + "".join(f"{measure:>13}" for measure in MEASURES))
    for kind, rows in found.items():
        print(f"{kind:24}" + "".join(f"{error:13.1e}" for error in np.max(rows, axis=0)))
    return int(not np.max(list(found.values())) <= LIMIT)


if __name__ == "__main__":
    sys.exit(main())
