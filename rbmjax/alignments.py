"""Multiple sequence alignments as rows for categorical units."""

import dataclasses
import gzip
import io
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rbmjax._core.checks import check_table, local_path
from rbmjax._core.files import suffix_of
from rbmjax.data.arrays import ArrayInput, as_array
from rbmjax.data.support import check_values
from rbmjax.units.categorical import Categorical

__all__ = ["Alignment", "read"]

_ALPHABETS = {"protein": "ACDEFGHIKLMNPQRSTVWY-", "dna": "ACGT-", "rna": "ACGU-"}
_AMBIGUOUS = {"protein": "BJOUXZ*?", "dna": "BDHKMNRSVWXY?", "rna": "BDHKMNRSVWXY?"}
_STOCKHOLM = (".sto", ".stk", ".sth", ".stockholm")
_NO_SEQUENCES = ("ss_dssp", "sa_dssp", "ss_pred", "ss_conf")  # HH-suite's records of structure
_LEAST_SHARE_OF_BASES = 0.9
_ROWS_AT_ONCE = 1024


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Alignment:
    """Sequences of one length. `read` makes it.

    Attributes:
        names: Each sequence's identifier.
        rows: One-hots of shape `(sequences, sites * letters)`, with NaN at an unknown residue.
        alphabet: `"protein"`, `"dna"` or `"rna"`.
    """

    names: tuple[str, ...]
    rows: np.ndarray
    alphabet: str

    @property
    def letters(self) -> str:
        """A site's categories in order, of which the last is the gap."""
        return _ALPHABETS[self.alphabet]

    @property
    def units(self) -> Categorical:
        """A visible layer for these rows."""
        return Categorical.init(self._num_sites, len(self.letters))

    @property
    def _num_sites(self) -> int:
        return self.rows.shape[1] // len(self.letters)

    def sequence_weights(self, identity: float = 0.8) -> np.ndarray:
        """One over the number of sequences that share at least this part of each one's sites.

        Some species are sequenced over and over, and as `sample_weight` this lets them count once.
        """
        if not 0 < identity <= 1:
            raise ValueError(f"identity is {identity}, but must be a share above 0, such as 0.8.")
        is_unknown = np.isnan(self.rows[:, :: len(self.letters)])  # which counts as a letter
        x = jnp.asarray(np.hstack([self.rows == 1, is_unknown]), jnp.float32)
        least = identity * self._num_sites - 1e-6
        starts = range(0, len(x), _ROWS_AT_ONCE)
        counts = [_count_close(x[at : at + _ROWS_AT_ONCE], x, np.ceil(least)) for at in starts]
        return 1 / np.maximum(np.concatenate(counts), 1)

    def encode(self, sequences: str | Sequence[str]) -> np.ndarray:
        """The row of one aligned sequence, or the rows of several."""
        texts = [sequences] if isinstance(sequences, str) else list(sequences)
        names, length = [f"sequences[{i}]" for i in range(len(texts))], self._num_sites
        for name, text in zip(names, texts, strict=True):
            if len(text) != length:
                raise ValueError(f"{name} has {len(text)} sites, but the alignment has {length}.")
        rows = _one_hots(names, _as_table(texts, length), self.alphabet)
        return rows[0] if isinstance(sequences, str) else rows

    def decode(self, rows: ArrayInput) -> list[str]:
        """Each row as text, with each site's likeliest letter, and X or N where it is missing."""
        rows = np.atleast_2d(as_array("rows", rows))
        check_table("rows", rows.shape, self.rows.shape[1])
        check_values("rows", rows, self.units, means=True, missing=True)
        sites = rows.reshape(len(rows), -1, len(self.letters))
        letters = np.array([*self.letters])[sites.argmax(axis=2)]
        letters[np.isnan(sites).any(axis=2)] = "X" if self.alphabet == "protein" else "N"
        return ["".join(row) for row in letters]

    def with_rows(self, rows: ArrayInput, names: Sequence[str] | None = None) -> "Alignment":
        """An alignment of other rows over the same sites, such as samples; by default numbered."""
        texts = self.decode(rows)
        names = [f"sequence_{i + 1}" for i in range(len(texts))] if names is None else names
        if len(names) != len(texts) or not all(re.fullmatch(r"[^\s#]\S*", x) for x in names):
            raise ValueError(f"names must be {len(texts)} words, with no spaces and no first #.")
        return Alignment(tuple(names), self.encode(texts), self.alphabet)

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write Stockholm if the suffix says so, or else FASTA, which is also A2M and A3M."""
        from Bio import Seq, SeqIO, SeqRecord

        path, text = local_path("path", path), io.StringIO()
        if suffix_of(path) in _STOCKHOLM and len(set(self.names)) < len(self.names):
            raise ValueError("Some names repeat, which Stockholm forbids. Write FASTA instead.")
        pairs = zip(self.decode(self.rows), self.names, strict=True)
        records = (SeqRecord.SeqRecord(Seq.Seq(x), name, description="") for x, name in pairs)
        SeqIO.write(records, text, "stockholm" if suffix_of(path) in _STOCKHOLM else "fasta-2line")
        with _open(path, "wt", "utf-8") as file:
            file.write(text.getvalue())

    def __repr__(self) -> str:
        return f"Alignment({len(self.rows)} {self.alphabet} sequences of {self._num_sites} sites)"


def read(path: str | os.PathLike[str], *, alphabet: str | None = None) -> Alignment:
    """Read an alignment in FASTA, A2M, A3M or Stockholm, by its suffix, and gzipped or not.

    Insertions, which are in lower case, are dropped, and ambiguous residues become missing cells.

    Args:
        path: The file. A suffix other than `.a2m`, `.a3m`, `.sto`, `.stk`, `.sth` and `.stockholm`
            means FASTA.
        alphabet: `"protein"`, `"dna"` or `"rna"`. By default it is one of the last two if nine
            residues in ten are A, C, G, T, U or N.

    Returns:
        The sequences, with their names.

    Examples:
        >>> _ = open("family.a3m", "w").write(">one\\nMKV-L\\n>two\\nMKaaVWL\\n")
        >>> family = rj.alignments.read("family.a3m")
        >>> family, family.decode(family.rows)
        (Alignment(2 protein sequences of 5 sites), ['MKV-L', 'MKVWL'])
    """
    if alphabet is not None and alphabet not in _ALPHABETS:
        raise ValueError(f"alphabet is {alphabet!r}, but must be one of {list(_ALPHABETS)}.")
    path = local_path("path", path)
    names, texts = _read_records(path)
    if suffix_of(path) in (".a2m", ".a3m"):
        texts = [re.sub("[a-z.]", "", text) for text in texts]
    if len(set(map(len, texts))) > 1:
        texts = [text.rstrip("*") for text in texts]  # a stop after only some sequences
    for name, text in zip(names, texts, strict=True):
        if len(text) != len(texts[0]):
            raise ValueError(
                f"In {path}, {name} has {len(text)} sites and {names[0]} has {len(texts[0])}. "
                "Align them first or, if lower case marks insertions, end the file's name in .a3m."
            )
    table = _as_table(texts, len(texts[0]))
    table = table[:, ~_is_insertion(table) & ~(table == "*").all(axis=0)]
    if not table.size:
        raise ValueError(f"{path} has no sites. In A2M and A3M, write those in upper case.")
    alphabet = alphabet or _alphabet_of(table)
    return Alignment(names, _one_hots(names, table, alphabet), alphabet)


def _read_records(path: Path) -> tuple[tuple[str, ...], list[str]]:
    from Bio import SeqIO

    advice = "Save it as plain or gzipped UTF-8 text: FASTA, or Stockholm with the suffix .sto."
    with _open(path, "rt", "utf-8-sig") as file:
        try:
            is_stockholm = suffix_of(path) in _STOCKHOLM
            found = _stockholm_records(file) if is_stockholm else SeqIO.parse(file, "fasta-pearson")
            records = [x for x in found if x.id not in _NO_SEQUENCES]
            texts = [str(record.seq).rstrip("\0") for record in records]  # MMseqs2 ends in one
        except (ValueError, EOFError, gzip.BadGzipFile) as error:
            raise ValueError(f"{path} is no alignment ({error}). {advice}") from error
    if not records:
        raise ValueError(f"{path} has no line that starts a sequence. {advice}")
    return tuple(record.id for record in records), texts


def _stockholm_records(file: Any) -> Iterator[Any]:
    """Without the columns that an RF line, such as HMMER writes, marks as insertions."""
    from Bio import AlignIO, Seq, SeqRecord

    for alignment in AlignIO.parse(file, "stockholm"):
        marks = alignment.column_annotations.get("reference_annotation", itertools.repeat("x"))
        for record in alignment:
            sites = (x for x, mark in zip(record.seq, marks, strict=False) if mark not in ".-~")
            yield SeqRecord.SeqRecord(Seq.Seq("".join(sites)), record.id)


def _open(path: Path, mode: str, encoding: str) -> Any:
    return (gzip.open if path.suffix.lower() == ".gz" else open)(path, mode, encoding=encoding)


def _as_table(texts: Sequence[str], length: int) -> np.ndarray:
    return np.array([[*text] for text in texts], "U1").reshape(len(texts), length)


def _is_insertion(table: np.ndarray) -> np.ndarray:
    """Columns of lower case and gaps, unless any column has both cases."""
    has_lower, has_upper = (test(table).any(axis=0) for test in (np.char.islower, np.char.isupper))
    if not has_upper.any() or (has_lower & has_upper).any() or not has_lower.any():
        return np.zeros_like(has_lower)
    return has_lower & np.isin(table, [*".-"]).any(axis=0) | (table == ".").all(axis=0)


def _alphabet_of(table: np.ndarray) -> str:
    residues = np.char.upper(table[np.char.isalpha(table)])
    if np.isin(residues, [*"ACGTUN"]).sum() < _LEAST_SHARE_OF_BASES * len(residues):
        return "protein"
    return "rna" if np.sum(residues == "U") > np.sum(residues == "T") else "dna"


def _one_hots(names: Sequence[str], table: np.ndarray, alphabet: str) -> np.ndarray:
    letters, table = _ALPHABETS[alphabet], np.char.upper(table)
    table[np.isin(table, [*".~"])] = "-"
    if alphabet != "protein":
        table[np.isin(table, [*"TU"])] = letters[3]
    for row, site in np.argwhere(~np.isin(table, [*letters, *_AMBIGUOUS[alphabet]])):
        raise ValueError(
            f"{names[row]} has '{table[row, site]}' at site {site + 1}, which is no {alphabet} "
            "residue. Write a gap as - and an unknown residue as X, or pass another alphabet."
        )
    rows = (table[..., None] == np.array([*letters])).astype(np.float32)
    rows[~rows.any(axis=2)] = np.nan
    return rows.reshape(len(table), table.shape[1] * len(letters))


@jax.jit
def _count_close(some: jax.Array, every: jax.Array, least: float) -> jax.Array:
    return jnp.sum(some @ every.T >= least, axis=1)
