"""Files as people save them."""

import csv
import io
import json
import zipfile
from contextlib import closing
from datetime import date, datetime
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

from fanout_platform import FanoutError
from fanout_platform.cli.files import documents
from fanout_platform.cli.files.columns import Dialect
from fanout_platform.cli.files.documents import Document
from fanout_platform.cli.files.inputs import Inputs, read_records
from fanout_platform.cli.files.prompts import Prompt
from fanout_platform.contracts.insight import CatalogEntry
from tests.cli.shop import Item
from tests.support.workbooks import Formatted, workbook

ITEM = Item.model_json_schema()
CLEAN = "name,quantity,price\nCafé,12,3.5\n007,1500,2\n"
ITEMS = [
    {"name": "Café", "quantity": 12, "price": 3.5},
    {"name": "007", "quantity": 1500, "price": 2},
]
ROWS = [list(ITEMS[0]), *(list(item.values()) for item in ITEMS)]
LINES = "\n".join(map(json.dumps, ITEMS))


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    """Gives each record's input, and the cells that are copied from its row."""
    folder = tmp_path_factory.mktemp("files")

    def checked(content, name="in.csv", schema=ITEM, encoding=None, **dialect):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        document = Document(name, folder / name, encoding)
        wanted = {} if isinstance(schema, Prompt) else schema
        entry = CatalogEntry.model_construct(name="shop.item", input_schema=wanted)
        with closing(Inputs()) as inputs:
            inputs.take(read_records(document, None, schema, Dialect(**dialect)), entry)
            return [(json.loads(text), columns) for text, columns in inputs]

    return checked


@pytest.fixture(scope="module")
def read(checked):
    return lambda *args, **options: [value for value, _ in checked(*args, **options)]


@pytest.fixture(scope="module")
def column(read):
    """Reads cells as one column of this type, beside another."""

    def column(kind, cells, delimiter=";", **dialect):
        text = io.StringIO()
        csv.writer(text, delimiter=delimiter).writerows([cell, "x"] for cell in ["input", *cells])
        return read(text.getvalue(), schema=TypeAdapter(kind).json_schema(), **dialect)

    return column


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("in.csv", CLEAN),
        ("in.csv", "\ufeff" + CLEAN.replace("\n", "\r\n")),
        ("in.csv", CLEAN.replace("\n", "\r")),
        ("in.txt", CLEAN.replace(",", "\t").encode("utf-16")),
        ("in.csv", "sep=;\n" + CLEAN.replace(",", ";")),
        ("in.csv", "Stock, by name\n\n" + CLEAN.replace(",", ";")),
        ("in.csv", CLEAN.replace("\n", ",\n,,,\n\n")),
        ("in.csv", "quantity, price, name\n12, 3.5, Café\n1500, 2, 007\n"),
        ("in.csv", CLEAN.replace("name,quantity", " Name ,QUANTITY").replace("12", "12.0")),
        ("in.json", "\ufeff" + json.dumps(ITEMS, indent=2)),
        ("in.csv", CLEAN.replace(",", ";").replace("3.5", "3,5").replace("1500", "1 500")),
        ("in.csv", "Name,,\n" + CLEAN),
        ("in.xlsx", workbook(Stock=ROWS)),
        ("in", workbook(Stock=[[], [None, "Stock"], *([None, *row] for row in ROWS), [], [" "]])),
        ("in.xlsx", workbook(Notes=[["See the other"]], Empty=[], Stock=ROWS)),
        ("in.json", json.dumps(ITEMS)),
        ("in.json", LINES),
        ("in.jsonl", LINES.replace("\n", "\r\n\r\n")),
        ("in.jsonl", json.dumps(ITEMS, indent=2)),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "bytes",
)
def test_each_way_of_saving_gives_the_same_inputs(read, name, content):
    assert read(content, name) == ITEMS


def test_cells_take_the_types_of_the_schema(read):
    header = "name,quantity,In Stock,due,tags,size\n"
    assert read(header + ',1,NO,2030-01-31,"[""a""]",2\nb,2,,,,\n') == [
        {
            "name": "",
            "quantity": 1,
            "in_stock": False,
            "due": "2030-01-31",
            "tags": ["a"],
            "size": 2,
        },
        {"name": "b", "quantity": 2},
    ]
    assert read("a;b\n1,5;2,5\n", schema={}) == [{"a": "1,5", "b": "2,5"}]
    assert read("id,n\na,7\n", schema={"type": "integer"}, column="n") == [7]
    german = "name;quantity;price\na;1.500;1.234,5\n"
    assert read(german, decimal=",") == [{"name": "a", "quantity": 1500, "price": 1234.5}]


@pytest.mark.parametrize(
    ("content", "options", "said"),
    [
        (CLEAN + "x,many,1\n", {}, "line 4: quantity 'many' is not a whole number"),
        (CLEAN + "x,1.000,1\n", {}, "line 4: quantity '1.000' may be 1.000 or 1000"),
        (CLEAN + "x,1,nan\n", {}, "line 4: price 'nan' is not a number"),
        (CLEAN + "x,1,1e999\n", {}, "line 4 is not JSON"),
        (CLEAN + "x,1.5,1\n", {}, "line 4: quantity '1.5' is not a whole number"),
        (CLEAN + 'x,1,"1,5"\n', {}, "line 4: price '1,5' does not fit '3.5' in line 2"),
        (CLEAN + 'x,"1,234",1\n', {}, "--decimal"),
        ("name;quantity;price\na;1;1.234\n", {}, "--decimal"),
        ("name;quantity;price\na;1;1.5\n", {"decimal": ","}, "does not fit --decimal ,"),
        ("name,quantity,due\na,1,01/02/2030\n", {}, "line 2: due '01/02/2030' may be"),
        ("name,price\na,1\n", {}, "line 1: the header 'name,price' has no column 'quantity'"),
        ("price\n1,5\n2,5\n", {"schema": {}}, "If it is a title"),
        (workbook(A=ROWS, B=ROWS), {}, "sheets 'A', 'B'. Choose one with --sheet"),
        (workbook(A=ROWS), {"sheet": "B"}, "no sheet 'B'. Its sheets are: 'A'"),
        (workbook(A=[[], *ROWS, ["x", 1.5]]), {}, "in.csv, row 5: quantity '1.5' is not a whole"),
        (workbook(A=[*ROWS, [("=1/0", "#DIV/0!"), 1]]), {}, "'#DIV/0!' is a formula's error"),
        (workbook(A=ROWS)[:300], {}, "cannot be read as a workbook"),
        (CLEAN, {"name": "in.xlsx"}, "cannot be read as a workbook"),
        ("[1, 2", {"name": "in.json", "schema": {}}, "record 2 is not valid JSON: a comma or ]"),
        ("[1,]", {"name": "in.json", "schema": {}}, "record 2 is not valid JSON"),
        ("[1] 2", {"name": "in.json", "schema": {}}, "more follows the end of its list"),
        ("[NaN]", {"name": "in.json", "schema": {}}, "NaN is not a number that JSON can hold"),
        (CLEAN + "x,,1\n", {}, 'line 4: input does not fit shop.item: "quantity" is a required'),
        (CLEAN + "Smith, John,1,1\n", {}, "line 4: the header has 3 cells, and this row 4"),
        (CLEAN + "Total,2\n", {}, "line 4: the header has 3 cells, and this row 2"),
        (CLEAN + '"open,1,1\nb,1,1\n', {}, "line 4: a quote"),
        (CLEAN + CLEAN, {}, "line 4: the header is repeated"),
        ("name,Name\na,b\n", {}, "two columns are called 'name'"),
        ("a,1\nb,2\n", {}, "line 1: the header 'a,1' has no column 'name' or 'quantity'"),
        ("one\ntwo\n", {"schema": {"type": "string"}}, "--format lines"),
        (CLEAN, {"schema": {"type": "string"}}, "has no column 'input'. Say which column"),
        ("Stock\n" + CLEAN, {"column": "nam"}, "2: the header 'name,quantity,price' has no"),
        ("tags\na,b\nc,d\n", {"schema": {}}, "If it is a title, add --header-line 2"),
        (CLEAN.encode("cp1252"), {}, "line 2, is not UTF-8"),
        (CLEAN.encode("cp1252"), {}, "--encoding cp1252"),
        (json.dumps({"items": ITEMS}), {"name": "in.json"}, "not a list of records"),
        (LINES + "\n{", {"name": "in.jsonl"}, "line 3 is not valid JSON"),
        ("[" * 100_000, {"name": "in.json"}, "levels deep"),
    ],
    ids=lambda value: value[-30:] if isinstance(value, str) else "",
)
def test_what_is_wrong_or_ambiguous_is_named(read, content, options, said):
    with pytest.raises(FanoutError) as refusal:
        read(content, **options)
    assert said in refusal.value.detail


@given(
    st.lists(st.fixed_dictionaries({"name": st.text(), "quantity": st.integers()}), max_size=5),
    st.sampled_from(",;\t|"),
)
def test_any_table_is_read_as_it_was_written(read, items, delimiter):
    text = io.StringIO()
    writer = csv.DictWriter(text, ["name", "quantity"], delimiter=delimiter)
    writer.writeheader()
    writer.writerows(items)
    assert read(text.getvalue()) == items


SCALARS = st.none() | st.booleans() | st.integers() | st.floats(-1e30, 1e30) | st.text()


@given(st.lists(SCALARS | st.lists(SCALARS)), st.sampled_from([None, 1]), st.integers(2, 9))
def test_a_json_list_is_the_same_wherever_its_chunks_end(read, items, indent, chunk):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(documents, "CHUNK", chunk)
        assert read(json.dumps(items, indent=indent), "in.json", {}) == items


def test_an_option_settles_what_the_file_leaves_open(read):
    assert read(CLEAN.encode("cp1252"), encoding="cp1252") == ITEMS
    assert read("tags\na,b\nc,d\n", schema={}, header_line=2) == [{"a": "c", "b": "d"}]
    for sheet in ("b", "2"):
        assert read(workbook(A=ROWS[:2], B=ROWS), sheet=sheet) == ITEMS


@pytest.mark.parametrize("title", ["Stock\n", "Stock,,\n", "Stock\nJanuary\n\n"])
def test_a_title_is_found_with_no_schema(read, title):
    assert read(title + CLEAN, schema={}) == read(CLEAN, schema={})


@pytest.mark.parametrize(
    ("kind", "cells", "options", "values"),
    [
        (float, ["1.250", "1250,5"], {}, [1250, 1250.5]),
        (float, ["1,250", "0.5", "\u22121e3"], {}, [1250, 0.5, -1000]),
        (float, ["1,250", "(0,125)"], {}, [1.25, -0.125]),
        (float, ["1.250", "2.500"], {"delimiter": ","}, [1.25, 2.5]),
        (float, ["1.250", "2,5"], {"delimiter": ","}, [1250, 2.5]),
        (int, ["1,250", "1,250,000", "1'250"], {}, [1250, 1250000, 1250]),
        (Decimal, ["1.250", "0,10"], {}, ["1250", "0.10"]),
        (date, ["01/02/2027", "15/01/2027"], {}, ["2027-02-01", "2027-01-15"]),
        (date, ["1/2/2027", "1/15/2027"], {}, ["2027-01-02", "2027-01-15"]),
        (date, ["15.01.2027", "15 Jan 2027", "January 15th, 2027"], {}, ["2027-01-15"] * 3),
        (date, ["2027/1/2", "2027-01-02 00:00:00", "Sat, 2-JAN-2027"], {}, ["2027-01-02"] * 3),
        (date, ["03/03/2027"], {}, ["2027-03-03"]),
        (date, ["01/02/2027"], {"date_order": "mdy"}, ["2027-01-02"]),
        (date, ["15-Jan-27", "1-Sept-50"], {"years_from": 1950}, ["2027-01-15", "1950-09-01"]),
        (datetime, ["1/15/2027 12:05 AM"], {}, ["2027-01-15T00:05:00"]),
        (datetime, ["15.01.2027 14:30:09 +0100"], {}, ["2027-01-15T14:30:09+01:00"]),
    ],
)
def test_a_column_shows_how_it_is_written(column, kind, cells, options, values):
    assert column(kind, cells, **options) == values


@pytest.mark.parametrize(
    ("kind", "cells", "said"),
    [
        (float, ["7", "1,250"], "line 3: input '1,250' may be 1250 or 1.250, and its column"),
        (Decimal, ["1.250"], "add --decimal . or --decimal ,"),
        (float, ["1,23,4"], "is not a number"),
        (date, ["2027-01-15", "01.02.2027"], "add --date-order dmy or --date-order mdy"),
        (date, ["15/01/2027", "01/15/2027"], "'01/15/2027' does not fit '15/01/2027' in line 2"),
        (date, ["15/01/27"], "has no century: add --years-from"),
        (date, ["31/02/2027"], "is not a date"),
        (date, ["46402"], "is not a date"),
        (date, ["15/01/2027 14:30"], "has a time"),
    ],
)
def test_a_column_that_leaves_doubt_is_refused(column, kind, cells, said):
    with pytest.raises(FanoutError) as refusal:
        column(kind, cells)
    assert said in refusal.value.detail


@given(
    st.lists(st.dates(date(1900, 1, 1)), min_size=1, max_size=4),
    st.sampled_from(["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y", "%Y/%m/%d"]),
)
def test_a_date_is_read_rightly_or_not_at_all(column, days, form):
    is_open = form[:3] in ("%d/", "%m/", "%d.") and all(day.day <= 12 for day in days)
    cells = [day.strftime(form) for day in days]
    if is_open and any(day.day != day.month for day in days):
        with pytest.raises(FanoutError, match="--date-order"):
            column(date, cells)
    else:
        assert column(date, cells) == [day.isoformat() for day in days]


def test_a_workbook_gives_its_cells_values(checked):
    header = ["name", "quantity", "price", "due", "in_stock", "made"]
    row = [12, ("=1+1", 2), 1.234, date(2027, 2, 1), False, datetime(2027, 1, 15, 9, 30)]
    [(item, copied)] = checked(workbook(A=[header, row]), decimal=",")
    assert list(item.values()) == ["12", 2, 1.234, "2027-02-01", False]
    assert (copied, copied["made"].value) == ({"made": "2027-01-15 09:30:00"}, row[-1])
    [(cells, _)] = checked(workbook(A=[header, [0.1 + 0.2, *row[1:]]]), schema={})
    assert list(cells.values())[:5] == ["0.3", "2", "1.234", "2027-02-01", "FALSE"]


@pytest.mark.parametrize(
    ("number", "code", "text"),
    [
        (2134, "00000", "02134"),
        (123456, "00000", "123456"),
        (21340012, r"00000\-0000", "02134-0012"),
        (1234567, "000-00-0000", "001-23-4567"),
        (7, '"INV-"0000', "INV-0007"),
        (7, "[$-409]000;@", "007"),
        (2134, "[>99999]00000-0000;00000", "02134"),
        (21340012, "[>99999]00000-0000;00000", "02134-0012"),
        (21340012, "[<=99999]00000;00000-0000", "02134-0012"),
        (1234, "[<100]000;General", "1234"),
        (7, '0" kg"', "7"),
        (7, "#,##0.00", "7"),
    ],
)
def test_a_code_keeps_the_zeros_that_a_workbook_shows(checked, number, code, text):
    cell = Formatted(number, code)
    rows = [[None, "name", "quantity", "price", "zip"], [None, cell, cell, cell, cell]]
    expected = {"name": text, "quantity": number, "price": number}, {"zip": text}
    assert checked(workbook(Empty=[], A=[[], *rows])) == [expected]


def test_zeros_never_round_a_number(read):
    rows = [list(ITEMS[0]), [Formatted(7.5, "000"), Formatted(-7, "000"), Formatted(7.5, "000")]]
    assert read(workbook(A=rows)) == [{"name": "7.5", "quantity": -7, "price": 7.5}]


def test_a_formula_that_was_never_worked_out_is_not_taken_for_an_empty_cell(checked):
    """Most programs that write workbooks leave the value out."""
    written = io.BytesIO()
    whole = workbook(Empty=[], A=[["name", "quantity", "price"], ["a", 1, ("=B2*2", 77)]])
    with zipfile.ZipFile(io.BytesIO(whole)) as source, zipfile.ZipFile(written, "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b"<v>77</v>", b"<v/>"))
    with pytest.raises(FanoutError, match=r"row 2: price '=B2\*2' is a formula with no saved"):
        checked(written.getvalue())
    assert checked(written.getvalue(), schema={}, column="name")[0][1]["price"] == "=B2*2"


def test_other_columns_are_copied_and_not_sent(checked):
    [(item, copied)] = checked(",name,note,quantity,note,\n0,a, 007 ,1,1.50,\n")
    assert item == {"name": "a", "quantity": 1}
    assert copied == {"column 1": "0", "note": " 007 ", "note column 5": "1.50"}


def test_a_cell_is_never_a_template(checked):
    prompt = Prompt('{Product name} as {{"id": {id}}}, {id}', None, {})
    cell = r"{id} {0.__class__} {{x}} %s $id \1 \g<0>"
    [(task, copied)] = checked(f"id,product_name,note\n7,{cell},n\n", schema=prompt)
    assert task["prompt"] == f'{cell} as {{"id": 7}}, 7'
    assert copied == {"id": "7", "product_name": cell, "note": "n"}
    line = json.dumps({"Product name": None, "id": [1]})
    assert checked(line, "in.jsonl", prompt)[0][0]["prompt"] == ' as {"id": [1]}, [1]'


@pytest.mark.parametrize(
    ("template", "schema", "content", "said"),
    [
        ("{titel} {id}", None, "id,title\n1,a\n", "has no column 'titel'. Did you mean title?"),
        ("{titel}", None, "id,title\n1,a\n", "has no column 'titel'"),
        ("{id.real}", None, "id\n1\n", "has no column 'id.real'"),
        ("{id}", None, '{"id": 1}\n{"no": 2}', "line 2 has no 'id' for the prompt"),
        ("{id}", None, "id,title\n,a\n", "line 2: its cells are empty"),
        ("{{id}}", None, "id\n1\n", "names no column, so every record would ask the same"),
        ('{id} as {"a": 1}', None, "id\n1\n", "write {{ or }}"),
        ("{id} {title", None, "id\n1\n", "write {{ or }}"),
        ("{id}", {"type": "text"}, "id\n1\n", "not a valid, self-contained JSON Schema"),
        ("{id}", {"label": "string"}, "id\n1\n", "would take any answer"),
    ],
)
def test_a_prompt_that_cannot_be_filled_is_refused(read, template, schema, content, said):
    with pytest.raises(FanoutError) as refusal:
        read(content, "in", Prompt(template, schema, {}))
    assert said in refusal.value.detail


def test_a_cell_with_the_name_of_a_missing_column_is_no_header(read):
    prompt = Prompt("Write to {email}", None, {})
    with pytest.raises(FanoutError, match=r"line 1: .* no column 'email'.*--header-line 4"):
        read('name,channel\nAda,"by\npost"\nBo,email\nCy,phone\n', schema=prompt)
    for title in ("Customers,\n", "Exported,today\n\n"):
        [task] = read(f"{title}name,email\nAda,a@example.com\n", schema=prompt)
        assert task["prompt"] == "Write to a@example.com"
