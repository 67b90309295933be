"""The instructions of hardware features that gass lacks, so that an error can name the feature."""

from __future__ import annotations

from typing import Final

from gass.errors import CompileError
from gass.frontend.ptx.use import Use, lowers

_FEATURES: Final = {
    "textures and surfaces": "tex tld4 txq istypep suld sust sured suq",
    "clusters": "mapa getctarank barrier.cluster st.async red.async",
    "multimem addresses": "multimem",
    "sparse matrices": "mma.sp mma.sp::ordered_metadata wgmma.mma_async.sp",
    "bulk reductions": "cp.reduce.async.bulk",
    "changes to tensor maps": "tensormap.replace",
}
_FEATURE_OF: Final = {
    opcode: feature for feature, opcodes in _FEATURES.items() for opcode in opcodes.split()
}


@lowers(*_FEATURE_OF, sources=(0, 1024), writes=False)
def _refuse(use: Use) -> None:
    raise CompileError(f"{_FEATURE_OF[use.opcode]} are not supported ('{use.name}')")
