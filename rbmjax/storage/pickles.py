"""The names under which earlier releases' pickles look for what has moved or gone since."""

import sys
import types
from typing import Any, NamedTuple

from rbmjax.couplings.edges import Edges
from rbmjax.data.minibatches import Cursor
from rbmjax.dbn.trainers import _UpDownState
from rbmjax.rbm.model import RBM
from rbmjax.storage.masks import edges_from_masked
from rbmjax.tables.bins import Bins
from rbmjax.tables.column import Column
from rbmjax.tables.table import Table


class _ColumnNames(NamedTuple):
    """Units take their names out of it as they are unpickled."""

    labels: Any


class _ModeCentres:
    """Units drop it as they are unpickled."""


class _Masked(Edges):
    """It turns into `Edges` as it is unpickled."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(edges_from_masked(state["values"], state["packed_mask"])))
        object.__setattr__(self, "__class__", Edges)


_OLD_MODULES: dict[str, dict[str, Any]] = {
    "rbmjax.couplings.masked": {"Masked": _Masked},
    "rbmjax.dbn.wake_sleep": {"_UpDownState": _UpDownState},
    "rbmjax.rbm": {"RBM": RBM},
    "rbmjax.training.batches": {"Cursor": Cursor},
    "rbmjax.units.base": {"ColumnNames": _ColumnNames, "ModeCentres": _ModeCentres},
    "rbmjax.units.bins": {"Bins": Bins},
    "rbmjax.units.column": {"Column": Column},
    "rbmjax.units.table": {"Column": Column, "Table": Table},
}

for _module, _names in _OLD_MODULES.items():
    vars(sys.modules.setdefault(_module, types.ModuleType(_module))).update(_names)
