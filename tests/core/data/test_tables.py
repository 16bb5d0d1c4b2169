"""Tables as people save and type them give the clean table's examples, or a message."""

import io
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from genbounds.core.data.tables.examples import read_table
from genbounds.core.data.user_data import load_own
from genbounds.core.errors import InputError
from genbounds.core.settings.problem import Source
from genbounds.engine.config.user_files import UserFile

X = np.array([[0.5, -2], [1e-3, 3], [2.25, 4], [7, 8]] * 3)
Y = np.array([1, 0, 0, 1] * 3)
CLEAN = "Size,Kind,Weight\n" + "0.5,dog,-2\n0.001,cat,3\n2.25,cat,4\n7,dog,8\n" * 3


def saved(folder, text, name="table.csv"):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / name


def load(folder, text, label="Kind", name="table.csv", **settings):
    return vars(load_own(UserFile.at(saved(folder, text, name)), Source(label=label, **settings)))


def read(folder, text, label="y", **settings):
    """The examples in the file's order, and the notes."""
    notes = []
    path = saved(folder, text) if isinstance(text, str | bytes) else text
    return read_table(path, Source(label=label, **settings), notes.append), "\n".join(notes)


def from_npz(folder, x, y, **settings):
    np.savez(folder / "same.npz", x=x, y=y)
    return vars(load_own(UserFile.at(folder / "same.npz"), Source(**settings)))


def with_first_column(name, cell):
    return lambda text: "".join(
        f"{cell(i) if i else name},{row}\n" for i, row in enumerate(text.split())
    )


SAVINGS = {
    "byte-order mark": lambda text: "\ufeff" + text,
    "Windows-1252": lambda text: (
        text.replace("Size", "Größe €").replace("cat", "cät").encode("cp1252")
    ),
    "UTF-16": lambda text: text.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "semicolons": lambda text: text.replace(",", ";"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "quoted decimal commas": lambda text: re.sub(r"(\d+)\.(\d+)", r'"\1,\2"', text),
    "Excel's hint": lambda text: "sep=;\n" + text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "bars": lambda text: text.replace(",", "|"),
    "spaces": lambda text: text.replace(",", " , "),
    "quotes": lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text),
    "case": lambda text: text.replace("Kind", "KIND").replace("dog", "Dog", 2),
    "full-width letters": lambda text: text.replace("dog", "ｄｏｇ", 1).replace("Kind", "Ｋind"),
    "accents": lambda text: text.replace("cat", "ca\u0301t", 1).replace("cat", "cát"),
    "unseen characters": lambda text: text.replace("dog", "\u200bdog\x1a", 1),
    "signs in a class": lambda text: text.replace("dog", "cat+"),
    "exponent": lambda text: text.replace("0.001", "1E-3").replace("-2", "−2"),
    "accountant's minus": lambda text: text.replace("-2", "(2)"),
    "currency": lambda text: re.sub(r"(-?)(\d)\n", r"\1$\2.00\n", text),
    "per cents": lambda text: re.sub(r"(\d)\n", r"\g<1>00%\n", text),
    "empty rows": lambda text: "\n,,\n" + text.replace("\n", "\n\n", 3) + ",,\n \n",
    "empty column": lambda text: text.replace("\n", ",\n"),
    "empty first column": with_first_column("", lambda i: ""),
    "title": lambda text: "My pets\n\n" + text,
    "title with commas": lambda text: 'Pets, by size, weight, and age\n"Kind, 2024",,\n' + text,
    "total": lambda text: text + "29.25,Total,39\n",
    "remark below": lambda text: text + "\nSource: our own count,,\n",
    "unnamed row numbers": with_first_column("", str),
    "Unnamed: 0": with_first_column("Unnamed: 0", lambda i: i % 5),
    "Id": with_first_column("Id", str),
    "shuffled row numbers": with_first_column("case", lambda i: 5 * i % 13),
    "ids with gaps": with_first_column("PetId", lambda i: i**3),
    "numbered customers": with_first_column("Customer No.", lambda i: i**3),
    "names": with_first_column("Name", lambda i: f"P-{i:03}"),
    "numbers for words": lambda text: text.replace("dog", "1.0").replace("cat", "-1"),
    "truth values": lambda text: text.replace("dog", "TRUE").replace("cat", "False"),
    "an underscore": lambda text: text.replace("dog", "1_2").replace("cat", "12"),
}


@pytest.mark.parametrize("name", SAVINGS)
def test_a_table_as_people_save_it_gives_the_same_numbers_as_an_npz(tmp_path, name):
    np.testing.assert_equal(load(tmp_path, SAVINGS[name](CLEAN)), from_npz(tmp_path, X, Y))


@given(st.lists(st.floats(-9, 9, width=32), min_size=21, max_size=21), st.sampled_from(",;\t"))
def test_regression_on_several_columns(tmp_path_factory, numbers, separator):
    folder = tmp_path_factory.mktemp("table")
    values = np.reshape([0.5, 9.5, 0, *numbers], (8, 3))
    text = "\n".join(separator.join(map(str, row)) for row in [["a", "b", "c"], *values.tolist()])
    found = load(folder, text, "c, a", name="TABLE.CSV", targets="numbers")
    same = from_npz(folder, values[:, [1]], values[:, [2, 0]], targets="numbers")
    np.testing.assert_equal(found, same)


WORDS = ["café", "naïve", "Größe", "año", "€uro", "l’été", "smørrebrød", "Ça", "½", "a — b", "a−2"]


@given(
    st.lists(st.sampled_from(WORDS), min_size=2, max_size=5, unique=True),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_any_usual_encoding_gives_the_same_words(tmp_path_factory, words, encoding):
    folder = tmp_path_factory.mktemp("table")
    assume(encoding != "cp1252" or "a−2" not in words)
    text = f"x,{words[0]}\n" + "".join(f"{i / 2},{word}\n" for i, word in enumerate(words))
    classes = [
        read(folder, text.encode(one), words[0])[1].split("\n")[-1] for one in ("utf-8", encoding)
    ]
    assert classes[0] == classes[1] and "the classes are" in classes[0]


@pytest.mark.parametrize(
    ("separator", "cells", "values"),
    [
        (",", ['"3,500"', "950", '"1,234,567.5"'], [3500, 950, 1234567.5]),
        (",", ['"3,500"', "950", "12"], [3500, 950, 12]),
        (",", ["$12", "-$3.50", '"$1,200"'], [12, -3.5, 1200]),
        (",", ["12%", "0.5 %", "-100%"], [0.12, 0.005, -1]),
        (";", ["950", "1.200,5", "52.000"], [950, 1200.5, 52000]),
        (";", ["950 €", "1.200 €", "1.052.000 €"], [950, 1200, 1052000]),
        (";", ["1\u00a0200,5", "1,200", "3"], [1200.5, 1.2, 3]),
        (";", ["1'200.5", "1.200", "3"], [1200.5, 1.2, 3]),
    ],
)
def test_targets_as_a_spreadsheet_shows_them(tmp_path, separator, cells, values):
    text = f"x{separator}y\n" + "".join(f"{i}{separator}{cell}\n" for i, cell in enumerate(cells))
    assert read(tmp_path, text, targets="numbers")[0].y.tolist() == values


def mixed(n=400):
    rng = np.random.RandomState(0)
    return pd.DataFrame(
        {
            "Id": np.arange(n),
            "age": rng.randint(18, 90, n),
            "income": rng.lognormal(10, 1, n).round(2),
            "score": rng.randn(n).round(4),
            "job": rng.choice(["clerk", "Nurse", "driver", None], n),
            "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.randint(900, size=n), "D"),
            "member": rng.rand(n) < 0.5,
            "y": rng.choice(["yes", "no"], n),
        }
    )


def test_csv_parquet_and_excel_agree_and_each_choice_is_noted(tmp_path):
    table = mixed()
    right, notes = read(tmp_path, table.to_csv(index=False))
    assert right.x.shape == (380, 9) and np.abs(right.x).mean(0).max() < 2
    for note in ("rows: Id", "job (4)", "1970: joined", "20 random rows", "(age − ", "no, yes"):
        assert note in notes
    assert "(score" not in notes
    table.set_index("Id").astype({"job": "category"}).to_parquet(tmp_path / "table.parquet")
    with pd.ExcelWriter(tmp_path / "table.xlsx") as book:
        pd.DataFrame({"about": ["A survey"]}).to_excel(book, sheet_name="Read me")
        table.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)
        book.sheets["Data"]["A1"] = "Our members"
    others = [
        tmp_path / "table.parquet",
        tmp_path / "table.xlsx",
        table.to_csv(sep=";", decimal=",", date_format="%d.%m.%Y", na_rep="NA"),
        *(
            table.to_csv(date_format=spelling)
            for spelling in ("%m/%d/%y", "%d-%b-%Y", "%B %d, %Y", "%Y-%m-%dT%H:%M:%SZ")
        ),
    ]
    for other in others:
        np.testing.assert_equal(read(tmp_path, other)[0], right)


def test_words_become_a_feature_each_in_alphabetical_order(tmp_path):
    found, _ = read(tmp_path, "a,job,y\n1,b,0\n2, A ,1\n3,,0\n4,a,1\n")
    assert found.x.tolist() == [[1, 0, 0, 1], [2, 0, 1, 0], [3, 1, 0, 0], [4, 0, 1, 0]]


def test_no_counted_row_has_a_say_in_the_scale(tmp_path):
    table = mixed()[["age", "income", "score", "y"]]
    before, notes = read(tmp_path, table.to_csv(index=False))
    is_counted = table.score.astype("float32").isin(before.x[:, 2])
    aside = table[~is_counted]
    assert len(aside) >= 19 and f"(age − {aside.age.mean():.1f})"[:9] in notes
    changed = is_counted[is_counted].index[:100]
    table.loc[changed, ["income", "score"]] *= 1000
    after, _ = read(tmp_path, table.to_csv(index=False))
    np.testing.assert_equal(after.x[100:], before.x[100:])


def test_a_group_or_a_copy_is_set_aside_whole(tmp_path):
    table = mixed(100)[["age", "income", "y"]].assign(who=range(100))
    table = pd.concat([table] * 3)
    found, _ = read(tmp_path, table.to_csv(index=False), groups="who")
    assert set(pd.Series(found.groups).value_counts()) == {3} and len(found.y) == 3 * 84
    found, _ = read(tmp_path, table.to_csv(index=False), ignore="who", repeats="drop")
    assert set(np.unique(found.x, axis=0, return_counts=True)[1]) == {3} and len(found.y) == 3 * 84


def test_a_column_that_is_rarely_large_is_tamed(tmp_path):
    table = mixed()[["score", "y"]].assign(gain=[99_999] + [0] * 399)
    found, notes = read(tmp_path, table.to_csv(index=False))
    assert "asinh(gain" in notes and 12 < found.x.max() < 13


@pytest.mark.parametrize("is_table", [True, False])
def test_classes_are_chosen_by_the_files_own_labels(tmp_path, is_table):
    y = np.arange(40) % 4 + 1
    x = y[:, None] + np.linspace(0, 0.5, 40)[:, None]
    text = pd.DataFrame({"x": x[:, 0], "y": y}).to_csv(index=False)
    pool = (
        load(tmp_path, text, "y", classes=[1, 2])
        if is_table
        else from_npz(tmp_path, x, y, classes=[1, 2])
    )
    assert (pool["x_train"][:, 0].astype(int) == pool["y_train"] + 1).all()
    assert set(pool["y_train"]) == {0, 1}
    with pytest.raises(InputError, match="no class 0"):
        load(tmp_path, text, "y", classes=[0, 1])


BINARY = CLEAN.replace("dog", "1").replace("cat", "0")
PEOPLE = "who,x,Kind\n" + "".join(f"p{i // 2},{i / 50},{i % 2}\n" for i in range(60))
FAULTS = [
    (CLEAN.replace("cat", "", 1), "row 3, column Kind: the value is missing"),
    (CLEAN.replace("cat", "cat.", 1), "row 3, column Kind: 'cat.' differs from 'cat'"),
    (BINARY.replace(",0,", ",#VALUE!,", 1), "row 3, column Kind: the value is missing"),
    (BINARY.replace(",0,", ",-,", 3), "row 3, column Kind: '-' is not a number"),
    (BINARY.replace(",0,", ",O,", 1), "row 3, column Kind: 'O' is not a number"),
    ("Pets\n" + CLEAN.replace("7,", "big,", 1), "row 6, column Size: 'big' is not a number"),
    (CLEAN.replace("7,", "1e99,", 1), "row 5, column Size: '1e+99' is not a number"),
    (CLEAN.replace("7,", "1_0,", 1), "row 5, column Size: '1_0' is not a number"),
    (CLEAN.replace("7,", "7%,", 1), "row 5, column Size: '7%' has another unit"),
    (CLEAN.replace("2.25", '"2,25"', 1), "row 4, column Size: '2,25' has another decimal mark"),
    ("Size;Kind\n950;a\n1.200;b\n52.000;a\n", "row 3, column Size: '1.200' could have a decimal"),
    ("Size;Kind\n1,234;a\n2,500;b\n", "row 2, column Size: '1,234' could have a decimal"),
    ("Day,Kind\n1/1/24,a\n1/2/24,b\n", "row 3, column Day: '1/2/24' could have the day or"),
    ("Day,Kind\n1/13/24,a\n1/14/24,b\nsoon,a\n", "row 4, column Day: 'soon' is not a date"),
    (CLEAN.replace("2.25", "2,25", 1), "row 4 has a cell in column 4, where the header has none"),
    (CLEAN + CLEAN[17:] * 20 + "1,a,2,3\n", "row 254 has 4 cells, more than the header"),
    (CLEAN.replace("cat", '"cat', 1), "row 3 opens a quotation mark"),
    (CLEAN.replace("cat", '"cat', 2), "row 3 opens a quotation mark"),
    (re.sub(r"p(\d+)", r"\1 kg", PEOPLE), "column who: its cells, such as '9 kg', seem to be"),
    (PEOPLE, "column who: it has 30 different words in 60 rows"),
    (PEOPLE.replace("who", "user_id").replace("p", ""), "row 3, column user_id: its name is that"),
    (CLEAN.replace("cat", "0.5").replace("dog", "1"), "set criterion: squared"),
    (CLEAN.replace("Weight", "size"), "a name of its own"),
    ("Pets\n" + CLEAN.replace("Kind", "Kinds"), "did you mean 'kinds'"),
    ("Size,Kind\n", "no rows"),
    ("", "is empty"),
]


@pytest.mark.parametrize(("text", "message"), FAULTS, ids=range(len(FAULTS)))
def test_a_fault_is_named_with_its_place(tmp_path, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load(tmp_path, text)


def test_ignore(tmp_path):
    found, notes = read(tmp_path, PEOPLE, "kind", ignore=["WHO"])
    assert found.x.shape == (60, 1) and "as ignore asks: who" in notes
    with pytest.raises(InputError, match=r"ignore: .* no column 'whom'; did you mean 'who'"):
        read(tmp_path, PEOPLE, "kind", ignore=["whom"])


@pytest.mark.parametrize(("label", "ignore"), [("Kind, kind", None), ("Kind", "kind")])
def test_a_column_that_is_named_twice_is_refused(tmp_path, label, ignore):
    with pytest.raises(InputError, match="the column 'Kind' is already named in label"):
        load(tmp_path, CLEAN, label, ignore=ignore)


def test_the_label_is_needed(tmp_path):
    with pytest.raises(InputError, match=r"label: is needed.*Size, Kind, Weight"):
        load(tmp_path, CLEAN, label=None)


@pytest.mark.parametrize(("cells", "row"), [("2 4 6 heavy", 5), ("2kg 4kg 6kg 8kg", 2)])
def test_a_word_among_real_labels_is_no_class(tmp_path, cells, row):
    text = "Size,Weight\n" + "".join(f"1,{cell}\n" for cell in cells.split())
    with pytest.raises(InputError, match=f"row {row}, column Weight: '.*' is not a number"):
        load(tmp_path, text, "Weight", targets="numbers")


@pytest.mark.parametrize("name", ["table.xlsx", "table.parquet"])
def test_a_file_of_another_kind_is_refused(tmp_path, name):
    with pytest.raises(InputError, match=name):
        load(tmp_path, CLEAN, name=name)


def test_two_sheets_with_the_label_are_refused(tmp_path):
    with pd.ExcelWriter(tmp_path / "table.xlsx") as book:
        for name in ("2023", "2024"):
            pd.read_csv(io.StringIO(CLEAN)).to_excel(book, sheet_name=name)
    with pytest.raises(InputError, match="on the sheets 2023, 2024"):
        read(tmp_path, tmp_path / "table.xlsx", "Kind")
