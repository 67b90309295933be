"""Small kernels of generic IR, for the tests of the interpreter."""


def thread_kernel(body, variables=""):
    """A kernel `k` in which each thread has `%t` and `%out`, and stores `%r` at `%out[%t]`."""
    return f"""gass-mir 2
target sm_86
{variables}
function "k" generic params=0:8
entry:
  %out:i64 = load.param 0:i32 {{align=8}}
  %t:i32 = sreg.tid.x
{body}
  %wide:i64 = zext %t
  %offset:i64 = shl %wide, 2:i32
  %at:i64 = add %out, %offset
  store.global %at, %r {{align=4}}
  exit
"""
