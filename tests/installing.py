"""Installs the package outside the checkout, with no network."""

import subprocess
import sys

from lab import ROOT


def pip(*arguments):
    options = ["--no-deps", "--no-build-isolation", "--no-index"]
    subprocess.run([sys.executable, "-m", "pip", *arguments, *options], check=True)


def build_wheel(folder):
    pip("wheel", ROOT, "--wheel-dir", folder)
    (wheel,) = folder.glob("*.whl")
    return wheel


def install(requirement, site):
    pip("install", requirement, "--target", site)
    return site
