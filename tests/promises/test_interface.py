"""The names and signatures that the manual shows are those in interface.txt."""

import dataclasses
import inspect
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest

import rbmjax as rj

PINNED = Path(__file__).with_name("interface.txt")
MODULES = [
    "alignments",
    "crbm",
    "datasets",
    "dbm",
    "dbn",
    "diagnostics",
    "nn",
    "penalties",
    "plot",
    "sklearn",
    "testing",
]
SHOW_INHERITED = "rj.nn.", "rj.sklearn."  # as their pages in the manual do


def is_public(name):
    return name[0] != "_" or name == "__call__"


def is_shown(name, member):
    """The manual has the members with a docstring, and tells what a call of a network does."""
    is_code = inspect.isroutine(member) or isinstance(member, property)
    return name == "__call__" or (is_public(name) and is_code and bool(member.__doc__))


def signature(function):
    full = inspect.signature(function)
    bare = [
        parameter.replace(annotation=parameter.empty)
        for parameter in full.parameters.values()
        if is_public(parameter.name)
    ]
    return str(inspect.Signature(bare)).replace(repr(jnp.float32), "float32")


def lines_of_class(name, cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("rbmjax")]
    shown = ours if name.startswith(SHOW_INHERITED) else [cls]
    members = {key for base in shown for key, x in vars(base).items() if is_shown(key, x)}
    has_fields = dataclasses.is_dataclass(cls) or hasattr(cls, "_fields")
    is_protocol = vars(cls).get("_is_protocol")
    if has_fields:
        yield name + signature(cls)
    elif any("__init__" in vars(base) for base in ours) and not is_protocol:
        yield name + signature(cls.__init__)
    else:
        yield name
    fields = inspect.signature(cls).parameters if has_fields else ()
    for key in sorted(members - {*fields, "replace"}):
        member = getattr(cls, key)
        if not key.startswith("set_"):  # scikit-learn makes those
            yield f"{name}.{key}" + (signature(member) if inspect.isroutine(member) else "")


def lines(prefix, module):
    for name in sorted(module.__all__):
        value = getattr(module, name)
        if inspect.isclass(value):
            yield from lines_of_class(f"{prefix}.{name}", value)
        elif not inspect.ismodule(value):
            yield f"{prefix}.{name}{signature(value)}"


@pytest.mark.parametrize("name", ["", *MODULES])
def test_the_interface_is_as_pinned(name):
    module = getattr(rj, name) if name else rj
    prefix = f"rj.{name}" if name else "rj"
    pinned = [
        line
        for line in PINNED.read_text().splitlines()
        if (line.split(".")[1] == name if name else line.split(".")[1] not in MODULES)
    ]
    # Add a new name or option to the file. To remove or change one would break users' programs.
    assert [*lines(prefix, module)] == pinned


def test_the_networks_keep_their_parts():
    nn, key = rj.nn, jax.random.key(0)
    dbn = rj.init_dbn(key, (4, 3))
    classifier, autoencoder = nn.classifier(key, dbn, 2), nn.autoencoder(dbn)
    parts = classifier.encoder[0], classifier.head, autoencoder.encoder[0], autoencoder.decoder[0]
    assert [part.kernel.shape for part in parts] == [(4, 3), (3, 2), (4, 3), (3, 4)]
