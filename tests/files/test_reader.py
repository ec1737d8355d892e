import bz2
import gzip
import json
import lzma
import os
import threading
import zipfile
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from upperhand.files import Allowed, open_rows, parse_mapping
from upperhand.runtime.errors import BadInput

CLEAN = "user,arm,reward\n042,a,0.5\n7,b c,1\n"
ROWS = [{"arm": "a", "reward": 0.5, "user": "042"}, {"arm": "b c", "reward": 1, "user": "7"}]


def read_rows(path, *mapping, **options):
    with open_rows(path, *mapping, **options) as file:
        return pa.Table.from_batches([batch for _, batch in file.batches()])


@pytest.fixture
def read(tmp_path):
    def read(content, *pairs, name="rows.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_rows(path, parse_mapping(pairs), **options).to_pylist()

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\r\n", 1),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace("0.5", "0,5"),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", "\xa0,").replace("\n", "\t\n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace(",a,", ',   "a",'),
        '\ufeff"user",arm,reward,"a ""note"""\n"042" , "a" ,0.5,27" wide\n7,b c,1,a "b" c',
        CLEAN.replace("\n7", "\n\n  \n,,\n7") + ",,\n\n",
        "Ratings, by user\n\n" + CLEAN,
        "\n\n" + CLEAN,
        'sep=,\n"user","arm","reward"\n"042","a","5e-1"\n"7","b c","TRUE"',
        'Rating ,User ID,note,ItemId\n0.5,042,,a\n1,7,"two\nlines",b c\n',
        "".join(json.dumps(row) + "\n\n" for row in ROWS),
        "\ufeff" + "".join(json.dumps(row) + "\r\n" for row in ROWS),
        '{"user": "042", "item": "a", "rating": 0.5}\n{"rating": true, "item": "b c", "user": 7}',
        json.dumps(ROWS).replace('"7"', "7.0"),
        json.dumps(ROWS, indent=2),
        gzip.compress(CLEAN.encode(), mtime=0),
        bz2.compress(CLEAN.encode()),
        lzma.compress(CLEAN.encode()),
        pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    ],
)
def test_every_way_to_save_the_rows_gives_the_same_rows(read, content):
    assert read(content) == ROWS


def test_an_archive_of_one_file_is_read(tmp_path):
    with zipfile.ZipFile(tmp_path / "rows.zip", "w") as archive:
        archive.writestr("folder/rows.csv", CLEAN)
    assert read_rows(tmp_path / "rows.zip").to_pylist() == ROWS


def test_an_archive_with_a_password_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "rows.zip", "w") as archive:
        archive.writestr("rows.csv", CLEAN)
        archive.getinfo("rows.csv").flag_bits |= 1
    with pytest.raises(BadInput, match="has a password"):
        read_rows(tmp_path / "rows.zip")


def test_a_pipe_is_read(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=[CLEAN]).start()
    assert read_rows(pipe).to_pylist() == ROWS


def test_parquet_ids_that_pandas_made_floats_are_whole_numbers_again(tmp_path):
    time = datetime(2024, 1, 31, 9, 30, tzinfo=UTC)
    columns = {"item": [42.0, 1.5], "click": [True, False], "user": [7, None], "ts": [time, None]}
    pq.write_table(pa.table(columns), tmp_path / "rows")
    assert read_rows(tmp_path / "rows").to_pylist() == [
        {"arm": "42", "reward": 1, "user": "7", "time": time.timestamp() * 1e6},
        {"arm": "1.5", "reward": 0, "user": None, "time": None},
    ]


@pytest.mark.parametrize("name", ["*.csv", "rows[1].csv", "it's; --.csv", "arm=z.parquet"])
def test_a_file_name_is_only_a_name(read, tmp_path, name):
    (tmp_path / "rows1.csv").write_text("arm,reward\nother,1\n")
    assert read(CLEAN, name=name) == ROWS


def test_times_are_read_however_they_are_spelled(read):
    spellings = [
        *("2024-01-31T09:30:00Z", "2024-01-31 09:30", "2024-01-31 15:00:00+05:30"),
        *("2024/01/31 09:30:00", "2024-01-31 09:30:00 UTC", "31.01.2024 09:30"),
        *("31 Jan 2024 09:30", "1706693400", "1706693400000", "1706693400000000"),
        *("202401310930", "20240131093000", "2024-01-31 10:30:00 +0100", "2024-01-31 9:30 AM"),
        *("2024-01-31 01:30:00.000 -0800", "2024-01-31 01:30:00.0000000 -08:00"),
        *("2024-01-31 09:30:00.000 Z", "2024-01-31 01:30:00-08", "2024-01-31 01:30:00 -08"),
        *("2024-01-31 01:30:00.000 America/Los_Angeles", "2024-01-31 01:30:00 -0800 PST"),
        *("2024-01-31T01:30:00-08:00[America/Los_Angeles]", "2024-01-31-09.30.00.000000"),
        *("31-JAN-24 09.30.00.000000000 AM", '"Wed, 31 Jan 2024 09:30:00 GMT"', "1.7066934E9"),
        *('"January 31, 2024, 9:30 AM"', '"Jan 31, 2024, 9:30:00 AM"', "Jan 31 2024  9:30AM"),
        *("20240131T093000Z", "Wed Jan 31 09:30:00 UTC 2024", "31/Jan/2024:01:30:00 -0800"),
        *('"2024-01-31 09:30:00,000"', "2024-01-31 02:30:00 PDT", "2024-01-31 11:30:00 CEST"),
        "2024-01-31 10:30:00 +0100 BST",
    ]
    rows = read("arm,reward,time\n" + "\n".join(f"{n},1,{t}" for n, t in enumerate(spellings)))
    assert [row["time"] for row in rows] == [1_706_693_400_000_000] * len(spellings)


def test_a_zone_that_one_row_names_is_not_lent_to_the_next(read):
    rows = read("arm,reward,time\na,1,2024-01-31 01:30:00 America/Los_Angeles\na,1,2024-01-31 9:30")
    assert [row["time"] for row in rows] == [1_706_693_400_000_000] * 2


def test_a_mapping_chooses_ignores_and_reaches_into_json(read):
    assert read("id,arm,x,y\n1,no,a,1", "arm=X", "reward=y", "id=") == [{"arm": "a", "reward": 1}]
    nested = '{"arm": "a", "it\'s/~": {"paid": 2}}'
    assert read(nested, "reward=it's/~.paid") == [{"arm": "a", "reward": 2}]


@pytest.mark.parametrize("form", ["JSON", "CSV", "Parquet", "Parquet with text"])
def test_a_mapping_leads_through_records_lists_and_json_in_strings(tmp_path, form):
    contexts = [[{"id": "ann"}], None]
    if form != "Parquet":
        contexts = [json.dumps(contexts[0]), "not JSON"]
    table, path = pa.table({"arm": ["a", "b"], "reward": [1, 0], "c": contexts}), tmp_path / "rows"
    if form == "JSON":
        path.write_text("\n".join(map(json.dumps, table.to_pylist())))
    else:
        (pa.csv.write_csv if form == "CSV" else pq.write_table)(table, path)
    assert read_rows(path, {"user": "c.0.id"})["user"].to_pylist() == ["ann", None]
    with pytest.raises(BadInput, match="holds lists or records, not one user"):
        read_rows(path, {"user": "c.0"})
    with pytest.raises(BadInput, match=r"no column 'c\.0\.name'"):
        read_rows(path, {"user": "c.0.name"})


def test_a_propensity_may_be_a_percentage(read):
    rows = read("arm;reward;propensity\na;1;25%\nb;0;12,5 %")
    assert [row["propensity"] for row in rows] == [0.25, 0.125]


def test_a_nested_column_that_no_row_has_is_refused(read):
    with pytest.raises(BadInput, match=r"no column 'context\.visitor'"):
        read('{"arm": "a", "reward": 1, "context": {"guest": "ann"}}', "user=context.visitor")


def test_json_text_that_looks_like_a_float_or_a_list_stays_as_it_is(read):
    row = {"arm": "[new] 2.0", "reward": 1, "user": "7.0"}
    assert read(json.dumps(row)) == [row]


def test_a_word_for_missing_is_no_user_and_no_rating_but_may_be_an_arm(read):
    words = ["NULL", "NA", "None", "nan", "#N/A"]
    rows = read("arm,reward,user" + "".join(f"\n{word},{word},{word}" for word in words))
    assert rows == [{"arm": word, "reward": None, "user": None} for word in words]


def test_a_parquet_rating_of_nan_was_never_rated(tmp_path):
    pq.write_table(pa.table({"arm": ["a", "b"], "rating": [float("nan"), 3]}), tmp_path / "rows")
    rows = read_rows(tmp_path / "rows")
    assert rows["reward"].to_pylist() == [None, 3]


def test_a_point_before_three_digits_is_decimal_unless_other_rows_use_commas(read):
    assert read("arm;reward\na;1.500\nb;2.5")[0]["reward"] == 1.5
    with pytest.raises(BadInput, match=r'1 bad row: line 2: reward "1\.500"'):
        read("arm;reward\na;1.500\nb;2,5")


@pytest.mark.parametrize(
    ("user", "cause"), [(["ann"], "holds lists"), (1234567890123456789.0, "lost its last digits")]
)
def test_a_parquet_column_that_cannot_name_a_user_is_refused(tmp_path, user, cause):
    pq.write_table(pa.table({"arm": ["a"], "reward": [1], "user": [user]}), tmp_path / "rows")
    with pytest.raises(BadInput, match=cause):
        read_rows(tmp_path / "rows")


def test_bad_rows_are_counted_and_named_by_their_line(read):
    content = 'title\narm,reward\n"two\nlines",1\n\na,x\n,1\na,9\na,1,1\na\na,inf\na,1\n'
    with pytest.raises(BadInput) as refusal:
        read(content, allowed=Allowed(0, 5))
    assert str(refusal.value).endswith(
        '6 bad rows: line 6: reward "x" is not a number such as 1500 or 0.25; '
        'line 7: arm is empty; line 8: reward "9" is outside 0 to 5; '
        "line 9: it has more than the header's 2 cells; "
        "line 10: it has fewer than the header's 2 cells; and 1 more"
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "it is empty"),
        ("arm,reward\n", "no rows"),
        ("a,1\nb,0\n", "--map arm=COLUMN"),
        ("item,click,rating\na,1,1", "reward could be 'click' or 'rating'"),
        ('arm,reward\na,"1,500"', "line 2: reward"),
        ("arm,reward,time\na,1,01/02/03", "write the year first"),
        ("arm,reward,time\na,1,2024-13-45", "write the year first"),
        ("arm,reward,time\na,1,45322", "day numbers"),
        ("arm,reward,time\na,1,1.70669E+12", "lost its last digits"),
        ('arm,reward\na,"$1,500"', "line 2: reward"),
        ('arm,reward\na,"1,25,0.5"', "line 2: reward"),
        ("arm,reward\na,10\nb,5.5\nTotal,15.5\n,\n", "1 bad row: line 4: it is a totals row"),
        ("user,arm,reward\nu,a,10\nGrand total,,10", "line 3: it is a totals row"),
        ("arm,reward\nGrand total,15\na,10\nb,5", "line 2: it is a totals row"),
        ("arm;reward\na;1.250,75\nb;3\nGesamt;1.253,75", "line 4: it is a totals row"),
        ("arm,reward\na,10\nb,5\nTotal (2 rows),15", "line 4: it is a totals row"),
        ("arm,reward,time\na,1,2024-07-31 10:30:00 BST", "unclear zone"),
        ('// an export\n{"arm": "a", "reward": 1}', "line 1: it is not JSON"),
        (b"Obj\x01\x04\x14avro.codec\xff", "an Avro file"),
        ("1::2::5::978300000", "no header, the columns are 1, 2, 3"),
        ("arm,reward,propensity\na,1,0", "above 0"),
        (f"arm,reward\n{'a' * 257},1", "over 256 characters"),
        ('arm,reward\na,1\n"b,1\nc,1\nd,0\n', "line 3"),
        ('arm,reward,note\na,1,\nb,1,"x\nc,1,\nd,0,\n', "line 3"),
        ('arm,reward\n"a,1\nb,0\n"c,1\nd,1\n', "line 2: a quoted cell"),
        ("arm,reward\r\n" + '"a",1\r\n' * 2500 + '"big" tv,1', "line 2502: a quoted cell"),
        ('arm,reward\n"a \\"b\\" c",1', "line 2: a quoted cell"),
        ("arm,reward,user\na,1,1.23457E+15", "lost its last digits"),
        ('{"arm": "a", "reward": 1, "user": {"id": 1}}', "user is a list or an object"),
        ('[{"arm": "a", "reward": 1},]', r"csv: Malformed JSON in file, at"),
        ("PAR1cut", r"csv: File too small to be a Parquet file$"),
        (
            '{"arm": "a", "reward": 1}\n\n{"arm": \n{"arm": "b", "reward": 0}',
            "line 3: it is not JSON",
        ),
        ("arm,reward\ncafé,1".encode("latin-1"), "not UTF-8"),
        (("arm,reward\n" + "a,1\n" * 9000 + "café,1").encode("latin-1"), "9002.*not utf-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "ended before"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_file_that_cannot_be_read_surely_is_refused_with_the_cause(read, content, cause):
    with pytest.raises(BadInput, match=cause):
        read(content)


def test_amounts_are_read_with_their_separators_and_currency(read):
    amounts = [
        *("1,250.75", "1.250,75", "$1250.75", "$ 1,250.75", "US$1,250.75", "1.250,75 €"),
        *("1250,75€", "1 250,75", "1\u202f250,75\xa0€", "CHF 1'250.75", "1250.75 USD"),
    ]
    rows = read("arm;amount\na;" + "\na;".join(amounts))
    assert [row["reward"] for row in rows] == [1250.75] * len(amounts)


@pytest.mark.parametrize(
    "amounts", ["1,500|2,000,000.5|0.25|-$3|$1,000", "1.500|2.000.000,5|0,25|-3 €|€1.000"]
)
def test_one_clear_amount_settles_what_separates_thousands(read, amounts):
    rows = read("arm;amount\na;" + amounts.replace("|", "\na;"))
    assert [row["reward"] for row in rows] == [1500, 2_000_000.5, 0.25, -3, 1000]


def test_an_arm_that_is_named_total_is_no_totals_row(read):
    assert len(read("arm,reward\na,3\nb,4\nTotal,5")) == 3


def names(rows):
    return [(row["arm"], row["user"]) for row in rows]


def test_a_whole_number_with_a_point_names_the_same_arm_and_user(read, tmp_path):
    assert names(read("arm,reward,user\n12.0,1,7.00\n12,1,7")) == [("12", "7")] * 2
    decimals = {"arm": [Decimal("12.000000000")], "reward": [1], "user": [Decimal("7.000")]}
    pq.write_table(pa.table(decimals), tmp_path / "rows")
    assert names(read_rows(tmp_path / "rows").to_pylist()) == [("12", "7")]


def test_an_arm_keeps_its_point_if_it_is_known_by_that_name_or_others_have_fractions(read):
    rows = read("arm,reward,user\n2.0,1,2.0\n3.0,1,02.0", allowed=Allowed(arms=["2.0"]))
    assert names(rows) == [("2.0", "2"), ("3", "02.0")]
    assert [row["arm"] for row in read("arm,reward\n2.0,1\n2.5,1")] == ["2.0", "2.5"]


@pytest.mark.parametrize("user", ["undefined", "null", "00000000-0000-0000-0000-000000000000"])
def test_a_name_for_nobody_is_no_user(read, user):
    assert read(json.dumps({"arm": user, "reward": 1, "user": user})) == [
        {"arm": user, "reward": 1, "user": None}
    ]


@pytest.mark.parametrize(
    "content",
    [
        "1::2::5::978300000\n2::3::4::978300001\n",
        "1\t2\t5\t978300000\n2\t3\t4\t978300001\n",
        "who,what,stars,when\n1,2,5,978300000\n2,3,4,978300001\n",
    ],
)
def test_columns_can_be_mapped_by_their_number(read, content):
    assert read(content, "user=1", "item=2", "rating=3", "time=4") == [
        {"arm": "2", "reward": 5, "user": "1", "time": 978_300_000e6},
        {"arm": "3", "reward": 4, "user": "2", "time": 978_300_001e6},
    ]


def test_a_header_of_numbers_that_pandas_wrote_is_still_a_header(read):
    assert read("0,1,2\nu,a,1", "arm=1", "reward=2") == [{"arm": "a", "reward": 1}]


@pytest.fixture
def folder(tmp_path):
    def folder(files):
        for name, content in files.items():
            (path := tmp_path / name).parent.mkdir(exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path

    return folder


@pytest.mark.parametrize("pattern", ["", "*", "part-*"])
def test_a_folder_or_a_pattern_of_parts_is_read_as_one(folder, pattern):
    parts = {
        "part-0.csv": "user,arm,reward\n042,a,0.5\n",
        "part-1.csv": "user,arm,reward\n",
        "part-2.csv.gz": gzip.compress(b"reward,arm,user\n1,b c,7\n"),
        "part-3.csv.gz": gzip.compress(b""),
        "_SUCCESS": "done",
        ".part-0.csv.crc": b"crc\0\xff",
    }
    assert read_rows(folder(parts) / pattern).to_pylist() == ROWS


def test_the_names_of_partition_folders_are_columns(folder):
    parts = {"variant=a%2Fb/0.csv": "clicked\n1\n", "variant=c/0.csv": "clicked\n0\n"}
    assert read_rows(folder(parts)).to_pydict() == {"arm": ["a/b", "c"], "reward": [1, 0]}


def test_a_json_part_may_omit_a_field_that_is_always_null_in_it(folder):
    parts = {"0": '{"arm": "a", "reward": 1}', "1": '{"arm": "b", "reward": 0, "user": "u"}'}
    assert read_rows(folder(parts))["user"].to_pylist() == [None, "u"]


def test_one_part_settles_the_order_of_dates_in_the_others(folder):
    parts = {"0": "arm,reward,date\na,1,02/01/2024", "1": "arm,reward,date\na,1,31/01/2024"}
    assert read_rows(folder(parts))["time"].to_pylist() == [1_704_153_600e6, 1_706_659_200e6]


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ({"_SUCCESS": ""}, "no file with rows"),
        ({"a.csv": CLEAN, "_delta_log/0.json": "{}"}, "also hold deleted and replaced rows"),
        ({"a.csv": CLEAN, "b.csv": "arm,reward\na,1"}, "only one of a.csv and b.csv .* user"),
        ({"a.csv": CLEAN, "b.csv": CLEAN + "u,a,x"}, "b.csv: 1 bad row: line 4"),
    ],
)
def test_a_folder_is_refused_with_the_part_at_fault(folder, parts, cause):
    with pytest.raises(BadInput, match=cause):
        read_rows(folder(parts))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(BadInput, match=r"gone\.csv: No such file"):
        read_rows(tmp_path / "gone.csv")


@pytest.mark.parametrize(
    "times",
    [("02/01/2024 13:05", "31/01/2024 00:00:00"), ("1/2/2024 1:05 PM", "1/31/2024")],
)
def test_one_day_past_the_twelfth_settles_the_order_of_all_dates(tmp_path, times):
    (path := tmp_path / "rows.csv").write_text("arm,reward,time\na,1,{}\n\na,1,{}".format(*times))
    assert read_rows(path)["time"].to_pylist() == [1_704_200_700_000_000, 1_706_659_200_000_000]


def test_dates_in_both_orders_are_refused(tmp_path):
    (path := tmp_path / "rows.csv").write_text("arm,reward,time\na,1,31/01/2024\na,1,01/31/2024")
    with pytest.raises(BadInput, match="not a clear time"):
        read_rows(path)
