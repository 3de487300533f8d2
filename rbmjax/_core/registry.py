"""The only classes that a model file may name, so that loading one never runs its code."""

import dataclasses
from typing import TypeVar

_Class = TypeVar("_Class", bound=type)

TYPES: dict[str, type] = {}


def register_units(cls: _Class) -> _Class:
    """Let `save` and `load` handle a `flax.struct` dataclass of units. Works as a decorator.

    Files know the class by its name, without its module. Its static fields may hold numbers, text,
    None and tuples of those.

    Args:
        cls: The class of the units.

    Returns:
        The class.

    Examples:
        >>> @rj.register_units
        ... class Switches(rj.Bernoulli):
        ...     pass
        >>> rj.save('own.safetensors', rj.init_rbm(key, Switches.init(3), 2))
    """
    if not dataclasses.is_dataclass(cls):
        raise TypeError(
            f"{cls.__name__} must be a dataclass: derive it from rj.UnitsBase or rj.Couplings."
        )
    known = TYPES.get(name_in_files(cls), cls)
    if known.__module__ != cls.__module__:
        raise ValueError(f"{known.__module__} has taken the name {cls.__name__}. Choose another.")
    TYPES[name_in_files(cls)] = cls
    return cls


def register_couplings(cls: _Class) -> _Class:
    """Let `save` and `load` handle a kind of weights, as `register_units` does for units.

    Args:
        cls: A class that derives from `Couplings`.

    Returns:
        The class.

    Examples:
        >>> @rj.register_couplings
        ... class Diagonal(rj.Couplings):
        ...     values: jax.Array
    """
    return register_units(cls)


register_type = register_units  # for our own models and couplings


def name_in_files(cls: type) -> str:
    """Users' types have a prefix, so that no type of a later release can take their names."""
    return cls.__name__ if cls.__module__.startswith("rbmjax.") else f"user.{cls.__name__}"
