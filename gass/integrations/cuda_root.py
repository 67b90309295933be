"""A folder that passes for a CUDA toolkit, with gass as its ptxas: XLA has no other hook."""

from __future__ import annotations

import os
import shlex
import sys
from pathlib import Path
from typing import Final

import gass
from gass.errors import GassError
from gass.frontend.llvm import libdevice

_HEADER: Final = "#!/bin/sh\n# gass-ptxas\n"


def make_cuda_root(folder: Path) -> None:
    """Write bin/ptxas, and link libdevice, which XLA expects in the same toolkit."""
    library = libdevice.find()
    if library is None:
        raise GassError(f"XLA needs NVIDIA's libdevice: {libdevice.ADVICE}")
    program, link = folder / "bin" / "ptxas", folder / libdevice.IN_TOOLKIT
    try:
        if program.exists() and not program.read_bytes().startswith(_HEADER.encode()):
            raise GassError(f"{program} exists and is not gass's: choose a new folder")
        for path in (program, link):
            path.parent.mkdir(parents=True, exist_ok=True)
        if not link.exists():
            link.unlink(missing_ok=True)  # it may lead to a toolkit that is gone
            link.symlink_to(os.path.realpath(library))
        program.unlink(missing_ok=True)
        program.write_bytes(os.fsencode(_launcher()))
        program.chmod(0o755)
    except OSError as error:
        raise GassError(f"cannot write {error.filename}: {error.strerror}") from None


def _launcher() -> str:
    """A script that runs this gass with this Python, whether or not it is installed."""
    home = os.path.dirname(os.path.dirname(os.path.abspath(gass.__file__)))
    code = f"import sys; sys.path.append({home!r}); from gass.cli.ptxas import main; main()"
    return f'{_HEADER}exec {shlex.join([sys.executable, "-P", "-c", code])} "$@"\n'
