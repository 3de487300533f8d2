"""Each public function explains its arguments and its result, and its example runs."""

import doctest
import inspect
import re
import sys

import jax
import numpy as np
import optax
import pytest
from matplotlib import pyplot

import rbmjax as rj
from tests.helpers import KEY, data_file
from tests.promises.test_interface import MODULES

FUNCTIONS = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (rj, *(getattr(rj, name) for name in MODULES))
    for name in module.__all__
    if inspect.isfunction(getattr(module, name))
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_docstring_has_every_part(name):
    text, signature = inspect.getdoc(FUNCTIONS[name]), inspect.signature(FUNCTIONS[name])
    arguments = text.partition("Args:\n")[2].partition("\n\n")[0]
    assert re.findall(r"(?m)^    (\w+): ", arguments) == [*signature.parameters]
    assert ("Returns:" in text) == (signature.return_annotation is not None)
    assert ">>> " in text.partition("Examples:")[2]


@pytest.mark.slow
@pytest.mark.parametrize("name", FUNCTIONS)
def test_its_example_gives_what_it_shows(name, tmp_path, monkeypatch):
    if name.endswith("mnist"):
        data_file(f"{name.rpartition('.')[2]}.npz")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)  # or fit would print its bar
    names = {"rj": rj, "jax": jax, "jnp": jax.numpy, "np": np, "optax": optax, "key": KEY}
    names["__name__"] = "example"
    test = doctest.DocTestParser().get_doctest(FUNCTIONS[name].__doc__, names, name, None, None)
    report = []
    assert not doctest.DocTestRunner(verbose=False).run(test, out=report.append).failed, "".join(
        report
    )
    pyplot.close("all")
