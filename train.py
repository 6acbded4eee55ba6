"""`python train.py species=monk_parakeet task=calltype`: the same as `bioacoustic train`."""

import sys

from bioacoustic.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
