"""A jitted loss and its gradient, with a table that XLA keeps in a module of constants."""

import jax
import jax.numpy as jnp
import numpy as np

TABLE = np.linspace(0.5, 1.5, 256, dtype=np.float32)


def loss(x, labels):
    x = (x - x.mean(1, keepdims=True)) * jax.lax.rsqrt(x.var(1, keepdims=True) + 1e-5)
    logits = jax.nn.log_softmax(jax.nn.gelu(x) * TABLE)
    return -jnp.take_along_axis(logits, labels[:, None], 1).mean()


def results(device):
    assert jax.default_backend() == "gpu"
    random = np.random.default_rng(0)
    x, labels = random.standard_normal((96, 256), np.float32), random.integers(0, 256, 96, "i4")
    value, gradient = jax.jit(jax.value_and_grad(loss))(x, labels)
    return {"loss": np.asarray(value), "gradient": np.asarray(gradient)}
