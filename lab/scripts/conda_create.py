"""Creates a conda-forge environment where no conda is installed. Arguments: PREFIX PACKAGE..."""

import asyncio
import os
import sys

import rattler


async def create(prefix, *packages):
    records = await rattler.solve(["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)


asyncio.run(create(*sys.argv[1:]))
# The library's threads can crash an orderly shutdown of the interpreter.
os._exit(0)
