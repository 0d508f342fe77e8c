"""Refuse an operating system that lacks the signals and file locks of POSIX, before any other import fails on it."""

import sys

if sys.platform not in ("linux", "darwin"):
    sys.exit(f"sim2obs runs on Linux and macOS but not on {sys.platform}, so on Windows please install it under WSL 2.")
