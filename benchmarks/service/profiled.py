"""`upperhand` under cProfile, from SIGUSR1 until SIGUSR2 writes the file named first."""

import cProfile
import signal
import sys

from upperhand.cli.app import main

if __name__ == "__main__":
    profile, file = cProfile.Profile(), sys.argv.pop(1)
    signal.signal(signal.SIGUSR1, lambda *_: profile.enable())
    signal.signal(signal.SIGUSR2, lambda *_: profile.dump_stats(file))
    main()
