"""Count inside `jax.jit`, `lax.scan` and a sharded step. The model picks the digit whose mean image is nearest."""

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, PartitionSpec
from sklearn.datasets import load_digits

import xpmetrics as xpm
import xpmetrics.integrations.jax

images, digits = map(jnp.asarray, load_digits(return_X_y=True))
means = jnp.stack([images[:1000][digits[:1000] == digit].mean(axis=0) for digit in range(10)])
images, digits = images[1000:1768], digits[1000:1768]


@jax.jit
def step(counts, images, digits):
    return counts.update(digits, logits=-jnp.sum((images[:, None] - means) ** 2, axis=-1))


print("jit:", step(xpm.ConfusionMatrix(10), images, digits).scalars("accuracy"))

batches = images.reshape(12, 64, -1), digits.reshape(12, 64)
counts, _ = jax.lax.scan(lambda counts, batch: (step(counts, *batch), None), xpm.ConfusionMatrix(10), batches)
print("scan:", counts.scalars("accuracy"))


@jax.shard_map(mesh=Mesh(jax.devices(), "rows"), in_specs=PartitionSpec("rows"), out_specs=PartitionSpec())
def sharded(images, digits):
    return jax.lax.psum(step(xpm.ConfusionMatrix(10), images, digits), "rows")


print("sharded:", jax.jit(sharded)(images, digits).scalars("accuracy"))
