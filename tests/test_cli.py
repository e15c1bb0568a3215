import csv
import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from reference import normal_data

import jaxeb as eb
from jaxeb.cli import main, tables

DATA = normal_data(0)
ROWS = [
    [f"{i:03}", f"{x:.4f}", f"{s:.4f}"]
    for i, (x, s) in enumerate(zip(DATA.estimate, DATA.se, strict=True))
]
CLEAN = "".join(",".join(row) + "\n" for row in [["id", "effect", "se"], *ROWS])


@pytest.fixture
def run(tmp_path, capsys):
    def run(text, *options):
        path = tmp_path / "in.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        status = main(["fit", str(path), "--estimate", "effect", "--se", "se", *options])
        out, err = capsys.readouterr()
        return status, list(csv.reader(io.StringIO(out))), err

    return run


def test_the_demo_runs_as_a_command(tmp_path):
    command = [sys.executable, "-m", "jaxeb", "demo"]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "Roberto Clemente    18 0.400   0.285  0.346" in output
    assert "raw 0.0753, shrunk 0.0210" in output


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", ";").replace(".", ","),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("id,effect,se", '"ID","Effect", SE '),
        CLEAN.replace("\n", "\n\n,,\n"),
        'The "effect, by school\nSpring,,\n\n' + CLEAN,
        CLEAN.replace("-", "\N{MINUS SIGN}"),
    ],
    ids=range(11),
)
def test_files_as_people_save_them_give_the_librarys_result(run, text):
    status, rows, _ = run(text)
    x, se = np.array(ROWS, dtype=float)[:, 1:].T
    expected = eb.npmle(eb.NormalData(x, se=se)).to_frame().iloc[:, 2:]
    assert (status, rows[0][3:]) == (
        0,
        ["posterior_mean", "posterior_sd", "posterior_lower", "posterior_upper", "lfsr", "svalue"],
    )
    assert [row[0] for row in rows[1:]] == [row[0] for row in ROWS]
    np.testing.assert_array_equal(np.array([row[3:] for row in rows[1:]], dtype=float), expected)


def test_text_passes_through_and_missing_rows_are_named_by_line(run):
    status, rows, err = run(CLEAN + '"Zoë ""Z"",\nJr",NA,\nlast,#N/A,1\n')
    assert status == 0
    assert rows[-2][:3] == ['Zoë "Z",\nJr', "NA", ""]
    assert rows[-2][3:] == rows[-1][3:]
    assert "no information in 2 of 102 units" in err
    assert "lines 102, 104" in err


def test_an_ambiguous_mark_is_asked_about(run):
    text = "effect;se\n" + "".join(f"{i % 7 + 1},250;1,000\n" for i in range(100))
    assert "'1,250' in column 'effect' is ambiguous" in run(text)[2]
    thousands = np.array(run(text, "--decimal", ".")[1])[1:, 2].astype(float)
    decimals = np.array(run(text, "--decimal", ",")[1])[1:, 2].astype(float)
    np.testing.assert_allclose(thousands, 1000 * decimals, rtol=1e-5)


def test_one_column_with_a_common_se(run):
    rows = run("effect\n" + "".join(row[1].replace(".", ",") + "\n" for row in ROWS), "--se", "1")[
        1
    ]
    expected = eb.npmle(eb.NormalData([row[1] for row in ROWS], se=1)).estimate
    np.testing.assert_array_equal([float(row[1]) for row in rows[1:]], expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\nid,lift,se\n1,2,3\n", "no column 'effect'; the columns are 'id', 'lift', 'se'"),
        ("effect,se,effect\n1,2,3\n", "2 columns are named 'effect'"),
        ("effect,se\n1,2\n\n1,0\n", "se must be positive: see line 4"),
        ("effect,se\n1,2\n5%,1\n", "but has '5%': see line 3"),
        ("effect,se\n1_0,2\n", "but has '1_0': see line 2"),
        ("effect;se\n1.5;2\n1,5;1\n", "but has '1,5': see line 3"),
        ("effect,se\n1,5,2\n", "line 2 has 3 cells, but the header has 2"),
        ("id,effect,se\n1,5\n", "line 2 has 2 cells"),
        ('effect,se\n"1,2\n3,4\n', "line 2 is not valid CSV"),
        (CLEAN + "Total,9,9\n", "line 102 ('Total') looks like a summary"),
        (CLEAN.replace("id", "posterior_mean"), "already has a column 'posterior_mean'"),
        ("effect,se\n", "no observations"),
        ("", "no header"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
    ids=range(14),
)
def test_errors_are_one_line(run, text, message):
    status, rows, err = run(text)
    assert (status, rows, err.count("\n")) == (1, [], 1)
    assert message in err


def test_a_file_past_the_limit_is_refused(run, monkeypatch):
    monkeypatch.setattr(tables, "MAX_BYTES", 100)
    assert "from Python instead" in run(CLEAN)[2]


def test_output_is_whole_and_never_over_the_input(run, tmp_path, monkeypatch):
    out = tmp_path / "out.csv"
    assert run(CLEAN, "--out", str(out))[:2] == (0, [])
    written = out.read_text()
    assert list(csv.reader(io.StringIO(written))) == run(CLEAN)[1]
    assert "is the input file" in run(CLEAN, "--out", str(tmp_path / "in.csv"))[2]

    def disk_full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(tables.np, "column_stack", disk_full)
    assert run(CLEAN, "--out", str(out))[0] == 1
    assert out.read_text() == written
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.csv", "out.csv"]


@pytest.mark.parametrize("method", ["sure", "ebml", "ebmm"])
def test_normal_priors(tmp_path, method):
    (tmp_path / "in.csv").write_text("x\n-4\n-2\n0\n2\n4\n")
    options = ["--estimate=x", "--se=2", f"--method={method}", f"--out={tmp_path / 'out.csv'}"]
    assert main(["fit", str(tmp_path / "in.csv"), *options]) == 0
    table = pd.read_csv(tmp_path / "out.csv")
    np.testing.assert_allclose(table.posterior_mean, table.x / 2, atol=1e-9)
