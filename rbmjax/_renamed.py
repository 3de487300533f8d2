"""The names under which earlier releases' pickles look for what has moved or gone since."""

import importlib
import sys
import types
from typing import Any, NamedTuple

from rbmjax.units import base

# The old module, the new one, and the names.
_MOVED = [
    ("rbmjax.rbm", "rbmjax.rbm.model", "RBM transpose"),
    ("rbmjax.rbm", "rbmjax.rbm.energies", "free_energy hidden_mean visible_mean"),
    ("rbmjax.rbm", "rbmjax.rbm.energies", "energy sample_hidden sample_visible"),
    ("rbmjax.rbm", "rbmjax.rbm.rescaling", "sharpen"),
    ("rbmjax.rbm", "rbmjax.rbm.init", "init_rbm"),
    ("rbmjax._registry", "rbmjax._core.registry", "register_units"),
    ("rbmjax.dbn.wake_sleep", "rbmjax.dbn.fine_tuning", "up_down"),
    ("rbmjax.dbn.wake_sleep", "rbmjax.dbn.trainers", "_UpDownState"),
    ("rbmjax.dbn.passes", "rbmjax.dbn.sampling", "sample"),
    ("rbmjax.training.batches", "rbmjax.data.minibatches", "Cursor"),
    ("rbmjax.units.table", "rbmjax.tables.table", "Table Column"),
    ("rbmjax.units.column", "rbmjax.tables.column", "Column"),
    ("rbmjax.units.bins", "rbmjax.tables.bins", "Bins"),
]

for _old, _new, _names in _MOVED:
    _module = importlib.import_module(_new)
    _alias = sys.modules.setdefault(_old, types.ModuleType(_old))
    vars(_alias).update({name: getattr(_module, name) for name in _names.split()})


class _ColumnNames(NamedTuple):
    """Units take their names out of it as they are unpickled."""

    labels: Any


class _ModeCentres:
    """Units drop it as they are unpickled."""


vars(base).update(ColumnNames=_ColumnNames, ModeCentres=_ModeCentres)
