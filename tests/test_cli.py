import csv
import datetime
import io
import sys
import time

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from python_calamine import CalamineWorkbook
from reference import normal_data

import jaxeb as eb
from jaxeb.cli import main, progress, reading, writing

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


def test_the_demo(capsys):
    assert main(["demo"]) == 0
    output = capsys.readouterr().out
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
        ("effect,se,id\n1,1,a\n3,1,Gesamt\n,,Source\n", "line 3 ('Gesamt') looks like a summary"),
        (CLEAN.replace("id", "posterior_mean"), "already has a column 'posterior_mean'"),
        ("effect;se\n1.089;2\n", "'1.089' in column 'effect' is ambiguous"),
        ("effect,se\n", "no observations"),
        ("", "no header"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
    ids=range(16),
)
def test_errors_are_one_line(run, text, message):
    status, rows, err = run(text)
    assert (status, rows, err.count("\n")) == (1, [], 1)
    assert message in err


def test_a_file_past_the_limit_is_refused(run, monkeypatch):
    monkeypatch.setattr(reading, "MAX_TEXT_BYTES", 100)
    assert "fit it from Python" in run(CLEAN)[2]


def test_output_is_whole_and_never_over_the_input(run, tmp_path, monkeypatch):
    out = tmp_path / "out.csv"
    assert run(CLEAN, "--out", str(out))[:2] == (0, [])
    written = out.read_text()
    assert list(csv.reader(io.StringIO(written))) == run(CLEAN)[1]
    assert "is the input file" in run(CLEAN, "--out", str(tmp_path / "in.csv"))[2]

    def disk_full(table, file, separator):
        file.write(b"half")
        raise OSError("No space left on device")

    monkeypatch.setattr(writing, "_write_text", disk_full)
    assert run(CLEAN, "--out", str(out))[0] == 1
    assert out.read_text() == written
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.csv", "out.csv"]


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs words in an empty folder, and gives the status and standard error."""
    monkeypatch.chdir(tmp_path)
    return lambda words: (main(words.split()), capsys.readouterr().err)


def read(path):
    return pd.read_csv(path, dtype={"id": str})


X, SE = np.array(ROWS, dtype=float)[:, 1:].T
NORMAL, DOSE, HITS = eb.NormalData(X, se=SE), np.arange(100) % 7.0, np.floor(abs(X))
WIDE = pd.DataFrame({"id": [row[0] for row in ROWS], "x": X, "s": SE, "dose": DOSE, "hits": HITS})
PLAIN = "--estimate x --se s --method"


@pytest.mark.parametrize(
    ("options", "library"),
    [
        ("--counts hits --exposure s", lambda: eb.npmle(eb.PoissonData(HITS, SE))),
        ("--successes hits --trials 20", lambda: eb.npmle(eb.BinomialData(HITS, 20))),
        ("--estimate x --se s --df 5", lambda: eb.npmle(eb.StudentData(X, se=SE, df=5))),
        ("--y x --var s --weights dose", lambda: eb.npmle(eb.NormalData(X, var=SE), weights=DOSE)),
        (f"{PLAIN} smooth-npmle", lambda: eb.smooth_npmle(NORMAL)),
        (
            f"{PLAIN} conditional_npmle --covariates dose",
            lambda: eb.conditional_npmle(NORMAL, DOSE),
        ),
        (f"{PLAIN} sure --variance-terms dose", lambda: eb.sure(NORMAL, DOSE)),
        (
            f"{PLAIN} REML --covariates dose",
            lambda: eb.ebml(NORMAL, None, 1, DOSE, restricted=True),
        ),
        (f"{PLAIN} point_normal --center 0", lambda: eb.point_normal(NORMAL, 0)),
        (f"{PLAIN} james_stein", lambda: eb.james_stein(NORMAL)),
    ],
    ids=range(10),
)
def test_fit_and_apply_are_the_library(command, options, library):
    WIDE.to_csv("in.csv", index=False)
    assert command(f"fit in.csv {options} --out out.csv --save fit.jaxeb")[0] == 0
    expected = library().summaries()
    pd.testing.assert_frame_equal(read("out.csv"), WIDE.assign(**expected), rtol=1e-12)
    WIDE[::-1].rename(columns=str.upper).to_csv("new.csv", sep=";", decimal=",", index=False)
    assert command("apply fit.jaxeb new.csv --out scored.csv") == (0, "")
    name, values = next(iter(expected.items()))
    np.testing.assert_allclose(read("scored.csv")[name], values[::-1], atol=1e-10)


def test_a_panel_has_a_row_for_each_unit(command):
    rows = WIDE.assign(id=["007", "7", "b", "a", "NA"] * 20, state=["x", "y", "x", "y", "z"] * 20)
    rows.to_csv("in.csv", index=False)
    assert command("fit in.csv --y x --unit id --out out.csv --save fit --plot a.svg")[0] == 0
    table = pd.read_csv("out.csv", dtype={"id": str}, keep_default_na=False)
    assert table.iloc[:, :3].to_dict("list") == {
        "id": ["007", "7", "b", "a", "NA"],
        "state": ["x", "y", "x", "y", "z"],
        "count": [20] * 5,
    }
    expected = eb.panel_npmle(eb.PanelData(X, unit=rows.id)).to_frame()
    np.testing.assert_allclose(table.iloc[:, 2:], expected, atol=1e-12)
    assert command("apply fit in.csv --out again.csv")[0] == 0
    np.testing.assert_allclose(read("again.csv").posterior_mean, expected.posterior_mean)


def test_a_panels_levels_can_be_at_the_covariates_means(command):
    rows = WIDE.assign(id=np.arange(100) % 20, dose=DOSE + 2000)
    rows.to_csv("in.csv", index=False)
    words = "fit in.csv --y x --unit id --covariates dose --at-means --out out.csv --save fit"
    assert "apply where dose is 2002.95" in command(words)[1]
    expected = eb.panel_npmle(eb.PanelData(X, unit=rows.id, covariates=DOSE - 2.95)).estimate
    np.testing.assert_allclose(read("out.csv").posterior_mean, expected, atol=1e-7)
    rows[rows.id < 3].to_csv("new.csv", index=False)
    assert command("apply fit new.csv --out again.csv")[0] == 0
    np.testing.assert_allclose(read("again.csv").posterior_mean, expected[:3], atol=1e-7)


def test_a_spreadsheet_keeps_its_text_numbers_and_dates(command):
    day = datetime.date(2020, 2, 1)
    with xlsxwriter.Workbook("in.xlsx", {"default_date_format": "dd.mm.yy"}) as book:
        book.add_worksheet("About").write(0, 0, "x")
        sheet = book.add_worksheet("Data")
        sheet.write("B1", "Schools")
        sheet.write_row("B3", ["id", "X", "s", "note", "day"])
        for row, (name, x, s) in enumerate(WIDE[["id", "x", "s"]].values):
            sheet.write_row(4 + row, 1, [name, x if row else str(x).replace(".", ","), s, 7, day])
        sheet.write_string(4, 4, "=1+1")
    for out in "out.xlsx", "out.csv":
        assert command(f"fit in.xlsx --estimate x --se s --out {out}")[0] == 0
    np.testing.assert_array_equal(
        pl.read_csv("out.csv")["posterior_mean"], eb.npmle(NORMAL).estimate
    )
    rows = (
        CalamineWorkbook.from_path("out.xlsx")
        .get_sheet_by_index(0, load_merged_cells=False)
        .to_python()
    )
    assert [row[:5] for row in rows[:3]] == [
        ["id", "X", "s", "note", "day"],
        ["000", X[0], SE[0], "=1+1", day],
        ["001", X[1], SE[1], 7, day],
    ]
    assert "the columns are '', 'id', 'X'" in command("fit in.xlsx --estimate y --se s")[1]
    assert "the sheets are 'About', 'Data'" in command("fit in.xlsx --y x --se s --sheet 3")[1]
    assert "choose with --sheet" in command("fit in.xlsx --estimate x --se 1")[1]


def test_parquet_keeps_its_types(command):
    frame = pl.from_pandas(WIDE).with_columns(big=2**60 + 1, tags=pl.lit([1, 2]))
    frame.write_parquet("in[1].parquet")
    assert "needs --out FILE.parquet" in command("fit in[1].parquet --estimate x --se s")[1]
    assert command("fit in[1].parquet --y x --se s --out o.parquet --level .5 --prefix eb_")[0] == 0
    table = pl.read_parquet("o.parquet")
    assert table.select(frame.columns).equals(frame)
    np.testing.assert_array_equal(table["eb_posterior_lower"], eb.npmle(NORMAL).interval(0.5)[0])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("fit in.csv --estimate x", "got --estimate"),
        ("fit in.csv --counts hits --method sure", "use one of npmle, smooth_npmle"),
        (f"fit in.csv {PLAIN} npmle --covariates dose", "--covariates does not apply"),
        (f"fit in.csv {PLAIN} oracle", "needs --truth"),
        (f"fit in.csv {PLAIN} npmle --save in.csv", "is the input file"),
        (f"fit in.csv {PLAIN} npmle --save a --out a", "are both a"),
        (f"fit in.csv {PLAIN} npmle --plot a.doc", "--plot must end in"),
        (f"fit in.csv {PLAIN} npmle --out no/a.csv", "a folder that exists"),
        (f"fit in.csv {PLAIN} npmle --out a.csv.gz", "--out can be"),
        (f"fit in.csv {PLAIN} sure --variance-terms x", "column 'x' of --variance-terms must be"),
        (f"fit in.csv {PLAIN} npmle --level 95", "between 0 and 1"),
        (f"fit absent.csv {PLAIN} npmle", "absent.csv: No such file"),
        (f"fit text.xlsx {PLAIN} npmle", "cannot be read as a spreadsheet"),
        (f"fit text.parquet {PLAIN} npmle", "cannot be read as Parquet"),
        ("apply in.csv in.csv", "is not a saved fit"),
    ],
    ids=range(15),
)
def test_bad_options_are_one_line(command, words, message):
    for name in "in.csv", "text.xlsx", "text.parquet":
        WIDE.to_csv(name, index=False)
    status, err = command(words)
    assert (status, err.count("\n")) == (1, 1)
    assert message in err


@pytest.mark.parametrize("terminal", [True, False])
def test_long_work_shows_progress(monkeypatch, terminal):
    monkeypatch.setattr(sys, "stderr", screen := io.StringIO())
    monkeypatch.setattr(screen, "isatty", lambda: terminal)
    monkeypatch.setattr(progress, "IN_TERMINAL" if terminal else "IN_LOG", 0.001)
    with progress.Progress("fitting"):
        while not screen.getvalue():
            time.sleep(0.001)
    assert screen.getvalue().startswith("jaxeb: fitting (")
    assert screen.getvalue().endswith("\r" if terminal else "\n")
