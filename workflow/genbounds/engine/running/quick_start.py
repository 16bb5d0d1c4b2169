"""Speeds up the fork server's imports. Only the server imports it, first."""

import gc
import signal

gc.disable()  # imports make no garbage, and looking for some would take a sixth of their time
signal.signal(signal.SIGINT, signal.SIG_DFL)  # so that Ctrl-C ends them without a traceback
