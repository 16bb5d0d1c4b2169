"""No column is dropped, merged or retyped on a doubtful guess, and holes need no setting."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from genbounds.core.data.tables.examples import read_table
from genbounds.core.data.tables.table import Column
from genbounds.core.data.user_data import load_own
from genbounds.core.errors import InputError
from genbounds.core.settings.problem import Source
from genbounds.engine.config.user_files import UserFile

N = 120
RNG = np.random.default_rng(0)
DISTINCT = RNG.permutation(9000)[:N] + 1000
DAYS = pd.Timestamp("2000-01-01") + pd.to_timedelta(DISTINCT, "D")
CLEAN = pd.DataFrame({"x": RNG.normal(size=N).round(3), "y": np.arange(N) % 2})


def read(path, label="y", **settings):
    return read_table(path, Source(label=label, **settings), lambda remark: None)


def of(folder, table, **settings):
    table.to_csv(folder / "table.csv", index=False)
    return read(folder / "table.csv", **settings)


def test_a_hole_is_filled_from_the_rows_set_aside_and_is_marked(tmp_path):
    table = CLEAN.assign(size=CLEAN.x.mask(np.arange(N) % 5 == 0) + 3)
    x = of(tmp_path, table).x
    is_counted = table.x.astype("float32").isin(x[:, 0])
    counted = table["size"][is_counted]
    assert x[:, 2].tolist() == counted.isna().tolist() and len(x) == N - 16
    assert x[:, 1] == pytest.approx(counted.fillna(table["size"][~is_counted].mean()).to_numpy())


def test_the_types_do_not_depend_on_the_files_length(tmp_path):
    codes = np.r_[np.resize(["01", "02", "03"], 250_000), np.resize(["01", "02", "X1"], 90_000)]
    assert of(tmp_path, pd.DataFrame({"x": 0.5, "z": 0.5, "y": codes})).y.max() == 3


DOUBTFUL = {
    "USD": ([f"USD {v / 100:.2f}" for v in DISTINCT], "numbers", DISTINCT / 100),
    "kg": ([f"{v}kg" for v in DISTINCT], "numbers", DISTINCT),
    "lap": ([f"{v // 60}:{v % 60:02}.5" for v in DISTINCT], "numbers", DISTINCT + 0.5),
    "Reynolds number": (DISTINCT, "numbers", DISTINCT),
    "year": (1900 + np.arange(N), "numbers", 1900.5 + np.arange(N)),
    "children": (np.resize(["0", "1", "2", "3+"], N), "words", np.resize(list("abcd"), N)),
    "age": (np.resize(["1", "2", "3", "unknown"], N), "numbers", np.resize([1, 2, 3, np.nan], N)),
    "chord": (np.resize(["C", "c", "G"], N), "exact_words", np.resize(list("abc"), N)),
    "gene": (np.resize(["AA", "Aa", "aa"], N), "exact_words", np.resize(list("abc"), N)),
    "sex": (np.resize(["f", "F", "m"], N), "words", np.resize(list("aab"), N)),
    "version": (np.resize(["1.2.10", "1.2.11"], N), "words", np.resize(list("ab"), N)),
}


@pytest.mark.parametrize("name", DOUBTFUL)
def test_a_doubtful_column_names_the_setting_that_reads_it_rightly(tmp_path, name):
    cells, kind, meant = DOUBTFUL[name]
    table = CLEAN.assign(**{name: cells})
    with pytest.raises(InputError, match=re.escape(f'columns: {{"{name}": {kind}}}')):
        of(tmp_path, table)
    found = of(tmp_path, table, columns={name: kind})
    np.testing.assert_allclose(found.x, of(tmp_path, CLEAN.assign(z=meant)).x, atol=0.02)


PLAIN = {
    "in UTC": (DAYS.strftime("%Y-%m-%d 00:00 UTC"), DAYS),
    "with weekdays": (DAYS.strftime("%a, %d %b %Y"), DAYS),
    "short years": ((born := DAYS - pd.Timedelta(days=16_000)).strftime("%d/%m/%y"), born),
    "NO": (np.arange(N) % 50 * 7, np.arange(N) % 50 * 7),
    "slips of case": (np.resize(["A"] * 19 + ["a"] + ["B"] * 20, N), np.arange(N) % 40 // 20),
    "loose case": (np.resize(["no", "No", "yes", "YES"], N), np.resize(list("aabb"), N)),
    "a quoted line break": (np.resize(["a,\nb", "c"], N), np.resize(list("ab"), N)),
    "Average in the last row": (["Poor"] * (N - 1) + ["Average"], ["b"] * (N - 1) + ["a"]),
}


@pytest.mark.parametrize("name", PLAIN)
def test_a_column_is_read_as_it_is_meant(tmp_path, name):
    cells, meant = PLAIN[name]
    meant = np.array(list("ab"))[meant] if name == "slips of case" else meant
    base = CLEAN[["y"]] if "quoted" in name else CLEAN
    found = of(tmp_path, base.assign(**{name: cells}))
    np.testing.assert_equal(found, of(tmp_path, base.assign(z=meant)))


def test_a_date_may_be_far_away(tmp_path):
    column = Column(tmp_path, pd.Series(["1970-01-02", "9999-12-31", None], name="end"), "")
    np.testing.assert_equal(column.days(), [1, 2_932_896, np.nan])


def test_a_row_of_means_is_left_out(tmp_path):
    table = CLEAN.assign(job="clerk")
    footer = pd.DataFrame({"x": [CLEAN.x.sum(), CLEAN.x.mean().round(2)], "y": [60, 0.5]})
    longer = pd.concat([table, footer.assign(job=["Total", "Average"])])
    np.testing.assert_equal(of(tmp_path, longer), of(tmp_path, table))


def test_na_can_be_a_class(tmp_path):
    table = CLEAN.assign(y=np.resize(["NA", "EU"], N))
    with pytest.raises(InputError, match="exact_words"):
        of(tmp_path, table)
    assert of(tmp_path, table, columns={"y": "exact_words"}).y.tolist() == [1, 0] * 60


def test_files_without_a_header_or_without_a_name_for_the_rows_names(tmp_path):
    expected, path = of(tmp_path, CLEAN), tmp_path / "other.txt"
    for separator in ", ":
        CLEAN.set_axis(range(1, N + 1)).to_csv(path, sep=separator, index_label=False)
        np.testing.assert_equal(read(path), expected)
        CLEAN.to_csv(path, sep=separator, index=False, header=False)
        np.testing.assert_equal(read(path, 2, header=False), expected)
        with pytest.raises(InputError, match="set header: false"):
            read(path)


def test_merged_cells_parquet_folders_and_categoricals(tmp_path):
    table = CLEAN.assign(region=np.repeat([7, 8, 9], 40))
    expected = of(tmp_path, table, columns={"region": "words"})
    named = table.assign(region=table.region.map("r{}".format))
    named.set_index(["region", "x"]).to_excel(tmp_path / "merged.xlsx")
    np.testing.assert_equal(read(tmp_path / "merged.xlsx").x, np.roll(expected.x, -1, 1))
    table.to_parquet(tmp_path / "parts", partition_cols=["region"], index=False)
    np.testing.assert_equal(read(tmp_path / "parts"), expected)
    assert load_own(UserFile.at(tmp_path / "parts"), Source(label="y")).shape == (4,)


def test_a_rare_class_may_fall_only_in_the_test_part(tmp_path):
    of(tmp_path, CLEAN)
    held_out = load_own(UserFile.at(tmp_path / "table.csv"), Source(label="y")).x_test[0, 0]
    of(tmp_path, CLEAN.assign(y=CLEAN.y.mask(CLEAN.x.astype("float32") == held_out, 2)))
    pool = load_own(UserFile.at(tmp_path / "table.csv"), Source(label="y"))
    assert pool.classes == 3 and pool.y_train.max() == 1


SPELLINGS = ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d %B %Y", "%b %d, %Y", "%d-%b-%y"]


@settings(max_examples=60)
@given(
    seed=st.integers(0, 10**6),
    marks=st.sampled_from([",.", ";,", ";.", "\t.", "\t,", "|."]),
    hole=st.sampled_from(["", "NA", "N/A", "nan", "?", "NULL", "#N/A", "Null"]),
    spelling=st.sampled_from(SPELLINGS),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    has_index=st.booleans(),
    title=st.sampled_from(["", "Our survey\n\n"]),
)
def test_a_random_table_with_holes_reads_the_same_however_it_is_saved(
    tmp_path_factory, seed, marks, hole, spelling, encoding, has_index, title
):
    folder, rng = tmp_path_factory.mktemp("table"), np.random.default_rng(seed)
    n = rng.integers(40, 260)
    kinds = {
        "small": rng.normal(size=n).round(4),
        "large": rng.lognormal(9, 1, n).round(2),
        "count": rng.poisson(3, n),
        "word": rng.choice(["café", "tea, green", 'a "mix"', "Wasser"], n),
        "day": pd.Timestamp("1990-01-01") + pd.to_timedelta(rng.integers(9000, size=n), "D"),
    }
    table = pd.DataFrame(kinds)[rng.permutation(list(kinds))[: rng.integers(1, 6)]]
    table = table.mask(rng.random(table.shape) < rng.choice([0, 0.02, 0.3], table.shape[1]))
    table["y"] = rng.choice(["yes", "no"], n)
    table.to_parquet(folder / "table.parquet")
    expected = read(folder / "table.parquet")
    widths = [
        table[name].isna().any() + (table[name].nunique() if name == "word" else 1)
        for name in table
    ]
    assert expected.x.shape[1] == sum(widths[:-1]) and np.isfinite(expected.x).all()
    options = {"index": has_index, "na_rep": hole}
    table.to_excel(folder / "table.xlsx", startrow=2 * bool(title), **options)
    text = table.to_csv(sep=marks[0], decimal=marks[1], date_format=spelling, **options)
    (folder / "table.csv").write_text(title + text, encoding=encoding)
    for name in ("table.xlsx", "table.csv"):
        np.testing.assert_equal(read(folder / name), expected)
