"""Compare seeded random pair and generalized Born forces with OpenMM's Reference platform.

python tools/sweep_pairs.py [--seeds 100] [--first 0]
"""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "packages/mlx-md/tests"))

from random_pair_forces import LIMIT, errors_of_seed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--first", type=int, default=0)
    arguments = parser.parse_args()
    failed = []
    for seed in range(arguments.first, arguments.first + arguments.seeds):
        errors = errors_of_seed(seed)
        print(seed, *(f"{name} {error:.1e}" for name, error in errors.items()), flush=True)
        if not all(error < LIMIT for error in errors.values()):
            failed.append(seed)
    print(f"Over {LIMIT:g}: {failed or 'none'}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
