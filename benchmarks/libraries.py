"""cuBLAS and cuDNN, through PyTorch, on problems of the same size as the corpus's.

They do the product or the convolution alone, without a case's bias, activation or scaling. TF32 is
off, except beside the case that uses it.
"""

from functools import partial

from gass.runtime.stopwatch import time_interleaved

# Each case's element type, and whether it holds B transposed. Its first two arrays are A and B.
PRODUCTS = {
    "sgemm_128x128": ("float32", False),
    "sgemm_64x64": ("float32", False),
    "sgemm_naive": ("float32", False),
    "numba_matmul": ("float32", False),
    "dgemm_tiled": ("float64", False),
    "hgemm_mma": ("float16", False),
    "hgemm_wmma": ("float16", False),
    "mlir_wmma_matmul": ("float16", False),
    "triton_gemm_leaky_relu": ("float16", False),
    "triton_matmul_tf32": ("tf32", True),
    "dp4a_gemm": ("int8", True),
    "triton_matmul_int8": ("int8", True),
}
# The order of each case's image dimensions. The last of its second array's is the filters.
CONVOLUTIONS = {"conv3x3_direct": "nchw", "winograd_f2x3": "chwn"}
_DEVICE = "cuda"


def library_for(name):
    return "cuBLAS" if name in PRODUCTS else "cuDNN" if name in CONVOLUTIONS else None


def load():
    """Import PyTorch and have it load its libraries, which takes many seconds."""
    import torch

    for name in ("sgemm_naive", "hgemm_mma"):
        _product(torch, name, (64, 64), (64, 64))()
    _convolution(torch, "conv3x3_direct", (1, 8, 8, 8), (8,))().cpu()
    return torch.__version__


def milliseconds(name, shapes):
    import torch

    start = (_product if name in PRODUCTS else _convolution)(torch, name, *shapes[:2])
    start().cpu()  # choose the algorithm, and make the context current
    return time_interleaved([start])[0]


def _product(torch, name, a_shape, b_shape):
    kind, transposed = PRODUCTS[name]
    torch.backends.cuda.matmul.allow_tf32 = kind == "tf32"
    dtype = torch.float32 if kind == "tf32" else getattr(torch, kind)
    scale = 30 if kind == "int8" else 1
    a, b = ((scale * torch.randn(s, device=_DEVICE)).to(dtype) for s in (a_shape, b_shape))
    return partial(torch._int_mm if kind == "int8" else torch.mm, a, b.t() if transposed else b)


def _convolution(torch, name, image_shape, filter_shape):
    torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark = False, True
    size = dict(zip(CONVOLUTIONS[name], image_shape))
    image = torch.randn([size[axis] for axis in "nchw"], device=_DEVICE)
    filters = torch.randn((filter_shape[-1], size["c"], 3, 3), device=_DEVICE)
    return partial(torch.nn.functional.conv2d, image, filters, padding=1)
