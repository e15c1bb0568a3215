import dataclasses
import datetime
import decimal
import json
import uuid
import zipfile
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
import pytest
from reference import assert_survives_saving, normal_data
from saved.make import FITS, line, terms

import jaxeb as eb
from jaxeb.results.saving import VERSION, schema

FOLDER = Path(__file__).parent / "saved"
SAMPLES = sorted(FOLDER.glob("*/*.jaxeb"))
NPMLE = FOLDER / "1" / "npmle.jaxeb"


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_every_sample_opens_and_gives_its_estimates_again(path, tmp_path):
    fit = eb.load(path)
    if isinstance(fit, eb.Rule):
        again = fit.predict(fit.data)
    else:
        again = (fit.posterior()["mean"] if isinstance(fit, eb.PanelFit) else fit.posterior()).mean
    np.testing.assert_allclose(again, fit.estimate, rtol=1e-10, atol=1e-12)
    assert_survives_saving(fit, tmp_path)


def test_the_samples_hold_every_kind_of_the_current_format():
    current = [path for path in SAMPLES if path.parent.name == str(VERSION)]
    assert {path.stem for path in current} == set(FITS)
    text = b"".join(zipfile.ZipFile(path).read("fit.json") for path in current).decode()
    assert [name for name in [*schema.kinds(), *schema.SYMBOLS] if f': "{name}"' not in text] == []


def outline(path):
    """A file's description, without the version that wrote it."""
    return json.loads(zipfile.ZipFile(path).read("fit.json"))["fit"]


@pytest.mark.parametrize("name", FITS)
def test_saving_a_sample_again_gives_its_own_description(name, tmp_path):
    eb.load(path := FOLDER / str(VERSION) / f"{name}.jaxeb").save(tmp_path / "fit")
    assert outline(tmp_path / "fit") == outline(path)


def test_the_schema_leaves_out_no_field_that_a_class_needs():
    for kind in schema.kinds().values():
        saved, built = {each[1] for each in kind.layout()}, schema.resolved(kind.place)
        names = getattr(built, "_fields", None) or built.field_names()
        assert saved <= set(names)
        assert all(hasattr(built, name) for name in set(names) - saved)


def test_a_class_may_gain_a_field_without_changing_the_format(tmp_path, monkeypatch):
    fit = eb.load(NPMLE)
    monkeypatch.setattr(eb.Discrete, "_field_names", ("atoms", "weights", "cached"))
    monkeypatch.setattr(eb.Discrete, "cached", 0, raising=False)
    fit.save(tmp_path / "fit")
    assert outline(tmp_path / "fit") == outline(NPMLE)
    assert eb.load(NPMLE).prior.cached == 0


def test_tables_summaries_and_notes_are_the_same_afterwards(tmp_path):
    data, new = normal_data(0), normal_data(4)
    fit = eb.npmle(data)
    fit.save(tmp_path / "fit", notes={"year": 2026, "columns": ["a", "b"]})
    loaded = eb.load(tmp_path / "fit")
    for units in None, new:
        pd.testing.assert_frame_equal(loaded.to_frame(units), fit.to_frame(units), check_exact=True)
    assert repr(loaded) == repr(fit)
    assert loaded.notes == {"year": 2026, "columns": ["a", "b"]}
    with jax.enable_x64(True):
        assert isinstance(eb.load(tmp_path / "fit").prior.weights, jax.Array)


def test_names_and_labels_are_kept():
    fit = eb.load(FOLDER / "1" / "sure.jaxeb")
    assert (fit.term_names("mean_terms"), fit.data.labels[7]) == (("dose",), "007")
    assert eb.load(FOLDER / "1" / "panel_joint.jaxeb").data.covariate_names == ("age",)


@pytest.mark.parametrize(
    "labels",
    [
        pd.RangeIndex(10, 4, -2, name="n"),
        pd.Index(["007", "=1+1", "Zoë"], name=("a", 1)),
        pd.Index([2**60 + 1, None, 2**60], dtype="Int64"),
        pd.Index([1, "1", (1.5, b"x")], tupleize_cols=False),
        pd.CategoricalIndex(["b", "a", "b"]),
        pd.MultiIndex.from_arrays([["a", "a", "b"], [1, 2, 1]], names=["state", "district"]),
        pd.date_range("2020-03-28", periods=3, tz="Europe/Oslo"),
        pd.period_range("2020", periods=3, freq="Q"),
        pd.interval_range(0, 3),
        pd.Index([datetime.date(2020, 1, 1), decimal.Decimal("1.10"), uuid.UUID(int=1)]),
    ],
    ids=range(10),
)
def test_labels_of_any_kind(labels, tmp_path):
    fit = eb.load(NPMLE)
    data = eb.NormalData(pd.Series([1.0, 2.0, 3.0], labels), se=1)
    fit.replace(data=data, estimate=np.zeros(3)).save(tmp_path / "fit")
    found = eb.load(tmp_path / "fit").data.labels
    assert (found.tolist(), found.names) == (labels.tolist(), labels.names)


class Counts(eb.PoissonData):
    pass


class Layer(NamedTuple):
    weights: np.ndarray


@dataclasses.dataclass(frozen=True)
class Network:
    layers: list


def test_a_users_classes_and_model_are_handed_back(tmp_path):
    sample = FOLDER / "1" / "trained_with_covariates.jaxeb"
    fit = eb.load(sample)
    with pytest.raises(ValueError, match=r"eb.load\(path, model="):
        fit.posterior(fit.data, covariates=terms)
    again = eb.load(sample, model=line).posterior(fit.data, covariates=terms)
    np.testing.assert_allclose(again.mean, fit.estimate, rtol=1e-12)

    own = fit.replace(data=Counts(np.arange(80)), params=Network([Layer(np.ones(2))]))
    own.save(tmp_path / "fit")
    with pytest.raises(ValueError, match=r"classes=\[Counts\]"):
        eb.load(tmp_path / "fit")
    loaded = eb.load(tmp_path / "fit", classes=[Counts, Layer, Network])
    assert (type(loaded.data), loaded.params.layers[0].weights.sum()) == (Counts, 2)


def test_damage_anywhere_is_an_error_or_harmless(tmp_path):
    whole, path, rng = NPMLE.read_bytes(), tmp_path / "fit", np.random.default_rng(0)
    expected, refused = jax.tree.leaves(eb.load(NPMLE)), 0
    for at in rng.integers(len(whole), size=300):
        flipped = whole[:at] + bytes([whole[at] ^ 1 << rng.integers(8)]) + whole[at + 1 :]
        for content in flipped, whole[:at]:
            path.write_bytes(content)
            try:
                np.testing.assert_equal(jax.tree.leaves(eb.load(path)), expected)
            except ValueError as error:
                refused += "is damaged, or is not a saved fit" in str(error)
    assert refused > 500


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": VERSION + 1, "fit": None}, "upgrade jaxeb"),
        ({"fit": {"symbol": "os:system"}}, "not a saved fit"),
        ({"fit": {"kind": "normal", "fields": {"mean": 0, "var": 1}}}, "not a saved fit"),
        ({"format": "other"}, "not a saved fit"),
    ],
)
def test_newer_and_foreign_files_are_refused(change, message, tmp_path):
    description = json.loads(zipfile.ZipFile(NPMLE).read("fit.json")) | change
    with zipfile.ZipFile(tmp_path / "fit", "w") as archive:
        archive.writestr("fit.json", json.dumps(description))
    with pytest.raises(ValueError, match=message):
        eb.load(tmp_path / "fit")


def test_a_failed_save_leaves_the_old_file(tmp_path):
    fit, path = eb.load(NPMLE), tmp_path / "fit"
    path.write_text("old")
    with pytest.raises(TypeError, match="a set cannot be saved"):
        fit.save(path, notes={"a": {1}})
    with pytest.raises(ValueError, match="Object arrays"):
        fit.save(path, notes={"a": np.array([{}])})
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")
