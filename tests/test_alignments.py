import gzip

import numpy as np
import pytest

import rbmjax as rj

CLEAN = ["MCDE", "MC-E"]


@pytest.fixture
def read(tmp_path):
    def read(name, text, **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return rj.alignments.read(tmp_path / name, **options)

    return read


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.fasta", ">a one\nMCDE\n>b\nMC\n-E\n\n"),
        ("a.fa", "\ufeff# a title\r\n>a\r\nMCDE\r\n>b\r\nMC.E\r\n"),
        ("lower.fa", ">a\nmcde\n>b\nmc-e\n"),
        ("masked.fa", ">a\nMcdE\n>b\nMC-E\n"),
        ("repeat.fa", ">a\nMcDE\n>b\nMc-E\n"),
        ("rf.sto", "# STOCKHOLM 1.0\na MC..DE\nb MCw.-E\n#=GC RF xx..xx\n//\n"),
        ("dots.sto", "# STOCKHOLM 1.0\na MC..DwE\nb\tMC..-.E\n//\n"),
        ("only-dots.sto", "# STOCKHOLM 1.0\na MC..DE\nb MC..-E\n//\n"),
        ("only-dots.fa", ">a\nMC..DE\n>b\nMC..-E\n"),
        ("hh.a3m", "#x\n>ss_conf\n9871\n>aa_pred\nMCDE\n>x_consensus\nxCxE\n>a\nMCDE\n>b\nMC-E\n"),
        ("hh.fas", ">ss_dssp\nCCHH\n>Consensus\nmCdE\n>a\nMCDE\n>b\nMC-E\n"),
        ("hh.sto", "# STOCKHOLM 1.0\nss_pred CCHH\nx_consensus MCDE\na MCDE\nb MC-E\n//\n"),
        ("stop.fa", ">a\nMCDE*\n>b\nMC-E\n"),
        ("stops.fa", ">a\nMCDE*\n>b\nMC-E*\n"),
        ("pfam.fa", ">a\nM..CDE\n>b\nMd.C-E\n"),
        ("a.a2m", ">a\nM.CDE\n>b\nMdC-E\n"),
        ("a.A3M", "#4\t1\n>ss_pred\nCCHH\n>a\nMCDEk\n>b\nMdC-E\n\0"),
        ("a.a3m.gz", gzip.compress(b">a\nMCDE\n>b\nMddC-E\n", mtime=0)),
        ("a.sto", "# STOCKHOLM 1.0\n#=GF ID x\na M.C\nb MdC\n\na DE\nb -E\n//\n"),
    ],
    ids=lambda x: x if isinstance(x, str) and ">" not in x and "#" not in x else "",
)
def test_files_as_people_have_them(read, name, text):
    family = read(name, text)
    assert (family.names, family.decode(family.rows)) == (("a", "b"), CLEAN)


def test_sites_and_sequences_that_only_look_spare_stay(read):
    for text in ("a M.DE\nb M..E\n", "a M.DE\nb M.-E\n#=GC RF xxxx\n"):
        family = read("a.sto", f"# STOCKHOLM 1.0\n{text}//\n")
        assert family.decode(family.rows) == ["M-DE", "M--E"]
    genomes = read("a.fa", ">s1_consensus\nACGT\n>s2_consensus\nACGA\n>reference\nACGT\n")
    assert len(genomes.names) == 3


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.sto", "# STOCKHOLM 1.0\na MCDE\n//\n# STOCKHOLM 1.0\nb WWWW\n//\n", "more than one"),
        ("a.sto", "# STOCKHOLM 1.0\na MCDE\n//\nb WWWW\n//\n", "more than one"),
        ("a.a3m", ">a\nMCDE\n\0\n>b\nWWWW\n\0", "more than one"),
        ("a.sto", "# STOCKHOLM 1.0\na MCDE\n#=GC RF xx\n//\n", "RF line has 2"),
        ("a.sto", ">a\nMCDE\n", r"Line 1 .*\.fasta"),
    ],
    ids=["two", "no second header", "ffdata", "RF", "FASTA"],
)
def test_what_is_not_one_family_is_refused(read, name, text, message):
    with pytest.raises(ValueError, match=message):
        read(name, text)


@pytest.mark.parametrize("name", ["a.fa", "a.sto"])
def test_a_word_processors_dash_is_named(read, name):
    text = ">a\nMC\N{EN DASH}E\n" if name == "a.fa" else "a MC\N{EN DASH}E\n//\n"
    with pytest.raises(ValueError, match=r"'\N{EN DASH}'.*Write a gap as -"):
        read(name, text)


def test_rows_are_one_hots_with_unknown_residues_missing(read):
    family = read("a.fa", ">a\nACDEF\n>b\nACDE-\n>c\nW*UWX\n")
    sites = family.rows.reshape(3, 5, 21)
    assert sites[1].argmax(axis=1).tolist() == [0, 1, 2, 3, 20]
    assert np.argwhere(np.isnan(sites).all(axis=2)).tolist() == [[2, 1], [2, 2], [2, 4]]
    assert family.sequence_weights().tolist() == [0.5, 0.5, 1]
    assert family.sequence_weights(0.81).tolist() == [1, 1, 1]
    np.testing.assert_array_equal(family.encode("WXXWX"), family.rows[2])
    assert family.with_rows(family.rows[[2, 2]]).sequence_weights().tolist() == [0.5, 0.5]


@pytest.mark.parametrize(
    ("text", "asked", "alphabet", "decoded"),
    [
        ("acgtn-", None, "dna", "ACGTN-"),
        ("ACGUUT", None, "rna", "ACGUUU"),
        ("ACGTN-", "protein", "protein", "ACGTN-"),
    ],
)
def test_the_alphabet(read, text, asked, alphabet, decoded):
    family = read("a.fa", f">a\n{text}\n", alphabet=asked)
    assert (family.alphabet, family.decode(family.rows)) == (alphabet, [decoded])


@pytest.mark.parametrize("name", ["b.fasta", "b.a3m.gz", "b.sto"])
def test_what_is_written_reads_back(read, tmp_path, name):
    family = read("a.fa", ">a\nMCDE\n")
    family.with_rows(family.encode(["WX-E", *CLEAN])).write(tmp_path / name)
    again = rj.alignments.read(tmp_path / name)
    assert (again.names[2], again.decode(again.rows)) == ("sequence_3", ["WX-E", *CLEAN])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (">a\nMCDE\n>b\nMdC-E\n", r"b has 5 sites and a has 4.*\.a3m"),
        (">a\nMC1E\n", "a has '1' at site 3"),
        (">a\n>b\n", "no sites"),
        ("", "no line that starts a sequence"),
        ("# STOCKHOLM 1.0\na MCDE\n//\n", r"suffix \.sto"),
        (">a\nMCDE\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_bad_files(read, text, message):
    with pytest.raises(ValueError, match=message):
        read("a.fa", text)
