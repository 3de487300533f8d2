import numpy as np


def untrained_draws(table, count=4000):
    """Rows of independent columns, from the masses that the units start with, without compiling."""
    rng, pieces = np.random.default_rng(0), []
    for column in table.columns:
        if column.bins is None:
            codes = rng.integers(len(column.usual_labels), size=count)
            pieces.append(np.eye(len(column.labels))[codes][:, -column.width :])
        else:
            masses = np.array(column.bins.counts)
            piece = rng.choice(len(masses), count, p=masses / masses.sum())
            place = piece // 2 + piece % 2 * rng.random(count)
            pieces.append((place[:, None] - np.arange(column.width)).clip(0, 1))
    return table.decode(np.float32(np.hstack(pieces)))
