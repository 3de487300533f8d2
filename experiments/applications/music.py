"""Model piano rolls frame by frame with a conditional RBM, beside two controls.

One is an RBM with no context. The other has the same context, but independent notes.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import rbmjax as rj
from experiments.recipe import Run
from rbmjax.nn import nnx

NOTES, RECENT = 88, 12
CONTROL_RATES = 0.003, 0.01, 0.03


class Past(nnx.Module):
    """The last frame, a layer over the recent ones, and two filters along each note's own past."""

    def __init__(self, key: jax.Array, order: int) -> None:
        rngs = nnx.Rngs(key)
        self.recent = nnx.Linear(RECENT * NOTES, 192, rngs=rngs)
        self.repeats = nnx.Linear(order, 2, rngs=rngs)

    def __call__(self, context: jax.Array) -> jax.Array:
        frames = context.reshape(-1, NOTES)
        recent = nnx.relu(self.recent(frames[-RECENT:].ravel()))
        return jnp.concatenate([frames[-1], recent, self.repeats(frames.T).ravel()])


class Settings(NamedTuple):
    order: int
    hidden: int
    has_encoder: bool = False


SETTINGS = {
    "jsb_chorales": Settings(order=4, hidden=100),
    "nottingham": Settings(order=64, hidden=14, has_encoder=True),
}


def compare(run: Run, name: str, arrays: Any, settings: Settings) -> None:
    splits = "train", "valid", run.split
    train, valid, rows = (arrays[x] for x in splits)
    pasts = [
        rj.crbm.past_frames(arrays[x], arrays[f"{x}_lengths"], order=settings.order) for x in splits
    ]
    encoder = Past(run.key(), settings.order) if settings.has_encoder else None

    def fitted(stage: str, hidden: int, rate: float | None = None, mask: Any = None) -> Any:
        start = rj.init_crbm(
            run.key(), NOTES, hidden, pasts[0].shape[1], data=train, encoder=encoder, mask=mask
        )
        contexts = {"context": pasts[0], "valid_context": pasts[1]}
        crbm = run.fit(stage, start, train, valid=valid, learning_rate=rate, **contexts)
        return crbm if encoder is None else rj.crbm.with_encoder(crbm, encoder)

    crbm = fitted(stage := f"{name} CRBM", settings.hidden)
    run.score(stage, crbm, rows, train, steps=15_000, context=pasts[2])

    stages = [f"{name} independent notes, rate {rate}" for rate in CONTROL_RATES]
    controls = {
        stage: fitted(stage, 1, rate, mask=np.zeros((NOTES, 1)))
        for stage, rate in zip(stages, CONTROL_RATES, strict=True)
    }
    key = run.key()
    best = max(
        stages, key=lambda x: rj.evaluate(key, controls[x], valid, context=pasts[1]).log_likelihood
    )
    run.score(best, controls[best], rows, train, steps=1, context=pasts[2])

    start = rj.init_rbm(run.key(), NOTES, 100, data=train)
    rbm = run.fit(stage := f"{name} no context", start, train, valid=valid, num_steps=20_000)
    run.score(stage, rbm, rows, train, steps=10_000)


def main() -> None:
    run = Run(__doc__, files=" or ".join(f"{name}.npz" for name in SETTINGS))
    for file in run.options.files:
        with np.load(file) as arrays:
            compare(run, file.stem, arrays, SETTINGS[file.stem])


if __name__ == "__main__":
    main()
