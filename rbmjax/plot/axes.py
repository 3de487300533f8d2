"""What every picture draws on."""

try:
    from matplotlib import pyplot as pyplot
    from matplotlib.axes import Axes as Axes
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("rj.plot needs matplotlib: pip install 'rbmjax[plot]'.") from error

GAP_COLOUR = "0.85"


def axes_or_new(ax: Axes | None) -> Axes:
    return pyplot.subplots(layout="constrained")[1] if ax is None else ax


def literal(text: object) -> str:
    """A user's word, which matplotlib would take for mathematics between two dollar signs."""
    return str(text).replace("$", r"\$")
