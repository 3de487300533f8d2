"""The rows that `fit` is given, checked."""

from typing import Any, NamedTuple, Self

import numpy as np

from rbmjax._families import Deep
from rbmjax._labels import Labels, check_one_a_row, checked_labels
from rbmjax._source import Source
from rbmjax._weights import checked_weights
from rbmjax.dbn.model import DBN, check_training_labels
from rbmjax.units.support import checked_table, checked_training_table


class Rows(NamedTuple):
    data: Source
    sample_weight: np.ndarray | None
    labels: Labels | None
    valid: Source | None
    valid_labels: Labels | None

    @classmethod
    def checked(
        cls, model: Deep, data: Any, sample_weight: Any, labels: Any, valid: Any, valid_labels: Any
    ) -> Self:
        num_labels = model.num_labels if isinstance(model, DBN) else 0
        data = checked_training_table(data, model.visible)
        labels = checked_labels("labels", labels, num_labels)
        if isinstance(model, DBN):
            check_training_labels(model, labels, len(data))
        valid_labels = checked_labels("valid_labels", valid_labels, num_labels)
        if valid is not None:
            valid = checked_table("valid", valid, model.visible, means=True, missing=True)
            check_one_a_row("valid_labels", valid_labels, len(valid))
        elif valid_labels is not None:
            raise ValueError("valid_labels belong to the rows of valid, so pass those too.")
        return cls(data, checked_weights(sample_weight, len(data)), labels, valid, valid_labels)
