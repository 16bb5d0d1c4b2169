"""Does once in the fork server what every job would repeat. Only the server imports it, last."""

import atexit
import gc
import os
import signal

from genbounds.engine.cache.artifacts import package_versions

# Slurm sends SIGTERM to every process of a job. Were the server to die of it, a training would be
# killed while it writes its last checkpoint. The server still ends when Snakemake does.
signal.signal(signal.SIGTERM, signal.SIG_IGN)

package_versions()
gc.freeze()  # a job's collector would touch the server's objects, and so copy their pages
gc.enable()
atexit.register(os._exit, 0)  # torch takes a second to unload, and holds the output open meanwhile
