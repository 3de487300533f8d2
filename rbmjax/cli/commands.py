"""What each command does."""

import argparse
from typing import Any

import jax
import numpy as np

import rbmjax as rj
from rbmjax._core.checks import check_count
from rbmjax.cli import one_hots, reading, report, writing
from rbmjax.cli.given import given_rows
from rbmjax.data.batch import Batch
from rbmjax.evaluation.baseline import independent_mean
from rbmjax.rbm.family import as_model, visible_of
from rbmjax.tables.naming import with_names

_INITS: dict[str, Any] = {"dbn": rj.init_dbn, "dbm": rj.init_dbm}


def fit(options: argparse.Namespace) -> None:
    """Train a model. It is tuned on a tenth of the rows or, if they are under 2,000, by folds."""
    out, widths = writing.checked_model_path(options.out, options.data), _widths(options.hidden)
    family = options.model or ("rbm" if len(widths) == 1 else "dbn")
    if (family == "rbm") != (len(widths) == 1):
        raise ValueError("--hidden takes one width for an rbm, and two or more for a dbn or a dbm.")
    if options.report:
        report.prepare(options.report)
    data = reading.read_to_fit(options)
    train, valid, _, weight = rows = data.split(options.seed, wants_test=bool(options.report))
    init_key, fit_key, report_key = jax.random.split(jax.random.key(options.seed), 3)
    if family == "rbm":
        start = rj.init_rbm(init_key, data.units, widths[0], data=train, sample_weight=weight)
    else:
        start = _INITS[family](init_key, (data.units, *widths), data=train)
    model, history = rj.fit(
        fit_key,
        start,
        train,
        valid=valid,
        sample_weight=weight,
        fine_tune=(family == "dbn" or None) if options.fine_tune is None else options.fine_tune,
        num_steps=options.steps,
        batch_size=options.batch_size,
        learning_rate=options.learning_rate,
        checkpoint=options.checkpoint,
    )
    rj.save(out, model)
    if valid is not None and not isinstance(model, rj.RowwiseRBM):  # whose score is another
        _print_score(history, independent_mean(data.units, Batch(train), Batch(valid)))
    print(f"Wrote {out}")
    if options.report:
        report.write(report_key, options, data, rows, model, history)


def evaluate(options: argparse.Namespace) -> None:
    """Print the likelihood of a file's rows, beside that of independent columns."""
    model, units = _load(options.model)
    rows = reading.read_for(units, options).rows
    rows = rows[~np.isnan(rows).all(axis=1)]  # an empty one would count as certain
    effort = {"num_steps": options.steps, "max_steps": 3 * options.steps}
    key = jax.random.key(options.seed)
    whole = one_hots.by_whole_groups(units, rows)
    print(rj.evaluate(key, model, whole, two_sided=options.two_sided, **effort))
    if rest := one_hots.log_prob_of_zeros(key, model, units, rows).mean():
        print(f"That leaves out the 0s of one-hot groups with holes, which add {rest:.2f} a row.")


def score(options: argparse.Namespace) -> None:
    """Write each row's log-probability, in nats. Of rows with the same holes, odd ones are low."""
    model, units = _load(options.model)
    out = writing.checked_path(options.out, options.model, options.data)
    write = writing.writer(out, with_names(one := rj.Gaussian.init(1), one, ("log_prob",)))
    rows, key = reading.read_for(units, options).rows, jax.random.key(options.seed)
    log_p = rj.score(key, model, one_hots.by_whole_groups(units, rows), max_steps=options.steps)
    write(log_p + one_hots.log_prob_of_zeros(key, model, units, rows))


def sample(options: argparse.Namespace) -> None:
    """Write new rows."""
    model, units = _load(options.model)
    out, key = writing.checked_path(options.out, options.model), jax.random.key(options.seed)
    check_count("--rows", options.rows)
    data = given_rows(units, options.given) if options.given else None
    write, given = writing.writer(out, units, data), data.rows if data else None
    given = given if given is None else one_hots.for_given(units, given)
    write(rj.generate(key, model, num_samples=options.rows, given=given, max_steps=options.steps))


def impute(options: argparse.Namespace) -> None:
    """Write a file's rows with their holes filled."""
    model, units = _load(options.model)
    out = writing.checked_path(options.out, options.model, options.data)
    data = reading.read_for(units, options)
    write = writing.writer(out, units, data)
    asked = jax.random.key(options.seed), model, units, data.rows
    found = one_hots.drawn(*asked, options.seed) if options.draw else one_hots.imputed(*asked)[0]
    write(np.where(np.isnan(data.rows), found, data.rows))


def transform(options: argparse.Namespace) -> None:
    """Write each row's features: the means of the top hidden layer."""
    model, units = _load(options.model)
    out = writing.checked_path(options.out, options.model, options.data)
    write = writing.writer(out, as_model(model).rbms[-1].hidden, stem="hidden")
    rows = one_hots.by_whole_groups(units, reading.read_for(units, options).rows)
    write(rj.transform(model, rows, key=jax.random.key(options.seed)))


def _print_score(history: rj.History, baseline: float) -> None:
    records, settings = history.metrics, history.settings
    if type(records) is tuple:
        records, settings = records[-1], settings[-1]
    for score in records["valid_log_likelihood"][records["step"] == settings["best_step"]]:
        print(f"A held-out row scores about {score:.2f} nats; independent columns, {baseline:.2f}")


def _load(path: str) -> tuple[Any, rj.Units]:
    model = rj.load(path)
    return model, visible_of(as_model(model))


def _widths(words: list[str]) -> list[int]:
    widths = ",".join(words).split(",")
    if not all(width.isdecimal() and int(width) for width in widths):
        raise ValueError(f"--hidden is {' '.join(words)}, but takes widths such as 64 or 500,200.")
    return [*map(int, widths)]
