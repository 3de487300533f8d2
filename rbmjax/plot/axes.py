"""What every picture draws on."""

try:
    from matplotlib import pyplot as pyplot
    from matplotlib.axes import Axes as Axes
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("rj.plot needs matplotlib: pip install 'rbmjax[plot]'.") from error

GAP_COLOUR = "0.85"


def axes_or_new(ax: Axes | None) -> Axes:
    return pyplot.subplots(layout="constrained")[1] if ax is None else ax
