"""Each method on Coat: trained on the ratings that users chose to give, scored on random ones.

python -m benchmarks.coat DATA    # DATA holds coat/train.csv and coat/test.csv: user,item,rating
"""

import argparse
import time
from pathlib import Path

import numpy as np

from upperhand.factorization import METHODS
from upperhand.history.fitting import fit_files


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--methods", default=",".join(METHODS))
    arguments = parser.parse_args()
    files = arguments.data / "coat/train.csv", arguments.data / "coat/test.csv"
    print("| Method | MSE | nDCG@5 | CPU s a run |\n|---|---|---|---|")
    for method in arguments.methods.split(","):
        started = time.process_time()
        reports = [fit_files(*files, {}, method, seed) for seed in range(arguments.seeds)]
        seconds = (time.process_time() - started) / arguments.seeds
        scores = np.array([(report.mse, report.ndcg_at_5) for report in reports])
        cells = [f"{column.mean():.3f} ± {column.std():.3f}" for column in scores.T]
        print(f"| `{method}` | {' | '.join(cells)} | {seconds:.1f} |", flush=True)


if __name__ == "__main__":
    main()
