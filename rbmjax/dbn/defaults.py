"""How `fit`'s settings for a DBN differ from those for an RBM."""

from rbmjax.rbm.trainable import Defaults

# Its inputs are fresh draws, which overfit less.
UPPER_LAYER = Defaults(decay_factor=0.1)
# q has the same optimiser, so only a penalty leaves its weights alone.
UP_DOWN = Defaults(0.3, 0.1, decay_is_a_penalty=True)
# At an RBM's rate, q falls behind p and the gains of stacking are lost.
WAKE_SLEEP = Defaults(rate_factor=0.25)
STEPS_BEFORE_FINE_TUNING = 10_000  # the most for a layer, which is then only a start
