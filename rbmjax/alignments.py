"""Multiple sequence alignments as rows for categorical units."""

import dataclasses
import gzip
import io
import itertools
import os
import re
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rbmjax._core.checks import check_table, local_path
from rbmjax._core.cures import option
from rbmjax._core.files import suffix_of
from rbmjax.data.arrays import ArrayInput, as_array
from rbmjax.data.support import check_values
from rbmjax.units.categorical import Categorical

__all__ = ["Alignment", "read"]

_ALPHABETS = {"protein": "ACDEFGHIKLMNPQRSTVWY-", "dna": "ACGT-", "rna": "ACGU-"}
_AMBIGUOUS = {"protein": "BJOUXZ*?", "dna": "BDHKMNRSVWXY?", "rna": "BDHKMNRSVWXY?"}
_STOCKHOLM = (".sto", ".stk", ".sth", ".stockholm")
_A3M = (".a2m", ".a3m")
_STRUCTURE = re.compile("(ss|sa|aa)_(dssp|pred|conf)")  # HH-suite's records of it
_CONSENSUS = re.compile("(.*_)?consensus", re.IGNORECASE)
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

    Insertions are dropped: lower case and dots in A2M and A3M, columns of only those and gaps
    elsewhere, and columns that a Stockholm `RF` line marks. So are HH-suite's records of structure
    and consensus, and a `*` at the end. Ambiguous residues, such as X, become missing cells. A file
    of several families is refused. A row takes four bytes for each letter of each position.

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
    if suffix_of(path) in _A3M:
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
    advice = "Save it as plain or gzipped UTF-8 text: FASTA, or Stockholm with the suffix .sto."
    with _open(path, "rt", "utf-8-sig") as file:
        try:
            text = file.read()
        except (ValueError, EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"{path} is no alignment ({error}). {advice}") from error
    parse = _stockholm_records if suffix_of(path) in _STOCKHOLM else _fasta_records
    records = [(name, x) for name, x in parse(path, text) if not _STRUCTURE.fullmatch(name)]
    if not records:
        raise ValueError(f"{path} has no line that starts a sequence. {advice}")
    # A consensus comes first, or is HH-suite's. Assembled genomes all have such names, and stay.
    others = [(name, x) for name, x in records if not _CONSENSUS.fullmatch(name)]
    if others and (suffix_of(path) in _A3M or others == records[1:]):
        records = others
    return tuple(name for name, _ in records), [x for _, x in records]


def _fasta_records(path: Path, text: str) -> list[tuple[str, str]]:
    from Bio import SeqIO

    if re.search(r"\0\s*[>#]", text):  # MMseqs2 and HH-suite end each alignment in a NUL
        raise _several_alignments(path)
    records = SeqIO.parse(io.StringIO(text.replace("\0", "")), "fasta-pearson")
    try:
        return [(record.id, bytes(record.seq).decode()) for record in records]
    except UnicodeEncodeError as error:
        raise ValueError(
            f"A sequence in {path} has {error.object[error.start]!r}, which is no residue. Write "
            "a gap as - and an unknown residue as X."
        ) from error


def _stockholm_records(path: Path, text: str) -> list[tuple[str, str]]:
    """Biopython's reader turns each dot into a gap, after which insertions cannot be told."""
    pieces: dict[str, list[str]] = {}
    marks, has_ended = "", False
    for number, line in enumerate(text.split("\n"), 1):
        words = line.split()
        if words == ["//"] or words[:2] == ["#", "STOCKHOLM"]:
            has_ended = bool(pieces)
        elif words[:2] == ["#=GC", "RF"]:
            marks += "".join(words[2:])
        elif words and not words[0].startswith("#"):
            if has_ended:
                raise _several_alignments(path)
            if len(words) != 2:
                raise ValueError(
                    f"Line {number} of {path} is not a name and a sequence, as Stockholm needs. "
                    "Mend it or, if the file is FASTA, end its name in .fasta."
                )
            pieces.setdefault(words[0], []).append(words[1])
    records = [(name, "".join(own)) for name, own in pieces.items()]
    if not marks:
        return records
    for name, x in records:
        if len(x) != len(marks):
            raise ValueError(
                f"In {path}, {name} has {len(x)} columns and the RF line has {len(marks)}. Give "
                "each sequence a name of its own and one line in each block."
            )
    # An RF line, such as HMMER writes, marks the insertions. Any dot that is left is a gap.
    is_site = [mark not in ".-~" for mark in marks]
    return [
        (name, "".join(itertools.compress(x, is_site)).replace(".", "-")) for name, x in records
    ]


def _several_alignments(path: Path) -> ValueError:
    return ValueError(
        f"{path} holds more than one alignment, and their sites do not correspond. Put each "
        "family in a file of its own."
    )


def _open(path: Path, mode: str, encoding: str) -> Any:
    return (gzip.open if path.suffix.lower() == ".gz" else open)(path, mode, encoding=encoding)


def _as_table(texts: Sequence[str], length: int) -> np.ndarray:
    return np.array([[*text] for text in texts], "U1").reshape(len(texts), length)


def _is_insertion(table: np.ndarray) -> np.ndarray:
    """Columns of lower case and gaps, and of dots alone, unless those mean something else here."""
    has_lower, has_upper = (test(table).any(axis=0) for test in (np.char.islower, np.char.isupper))
    is_dot = table == "."
    if has_upper.any() and has_lower.any() and not (has_lower & has_upper).any():
        return has_lower & np.isin(table, [*".-"]).any(axis=0) | is_dot.all(axis=0)
    dots_are_gaps = (is_dot.any(axis=0) & (has_lower | has_upper)).any()
    return is_dot.all(axis=0) & ~dots_are_gaps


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
            "residue. Write a gap as - and an unknown residue as X, or pass another "
            f"{option('alphabet')}."
        )
    rows = (table[..., None] == np.array([*letters])).astype(np.float32)
    rows[~rows.any(axis=2)] = np.nan
    return rows.reshape(len(table), table.shape[1] * len(letters))


@jax.jit
def _count_close(some: jax.Array, every: jax.Array, least: float) -> jax.Array:
    return jnp.sum(some @ every.T >= least, axis=1)
