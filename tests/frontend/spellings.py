"""A kernel around a few lines of PTX, so that a table can hold many ways of writing it.

The kernel starts with 5 in `r` and 0 in `d`, and its result is `r + d` in 64 bits.
"""

import numpy as np

import gass

HEADER = ".version 8.8\n.target sm_80\n.address_size 64\n"


def module(text, directives=""):
    """`text` is the kernel's body; or `before @@ body`; or `before @@ body @@ after`.

    `before` may start with a header of its own.
    """
    before, body, after = [*text.split("@@"), ""][:3] if "@@" in text else ("", text, "")
    return f"""{"" if ".version" in before else HEADER}{before}
.visible .entry k(.param .u64 buffer) {directives} {{
.reg .b64 out, d, d<3>; .reg .b32 r, r<4>; .reg .f32 f; .reg .f64 g; .reg .pred p, q;
ld.param.u64 out, [buffer]; ld.global.b32 r, [out]; mov.b64 d, 0;
{body}
cvt.u64.u32 d0, r; add.u64 d, d, d0; st.global.b64 [out], d; ret; }}
{after}"""


def result(cubin, device="sim"):
    data = np.array([5, 0], "u8")
    gass.launch(cubin, "k", 1, 1, [data], device=device)
    return int(data[0])
