import bz2
import gzip
import json
import lzma
import os
import threading
import zipfile
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from upperhand.files import Rewards, parse_mapping, read_rows
from upperhand.runtime.errors import BadInput

CLEAN = "user,arm,reward\n042,a,0.5\n7,b c,1\n"
ROWS = [{"arm": "a", "reward": 0.5, "user": "042"}, {"arm": "b c", "reward": 1, "user": "7"}]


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
        gzip.compress(CLEAN.encode()),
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


@pytest.mark.parametrize(
    "spelling",
    [
        *("2024-01-31T09:30:00Z", "2024-01-31 09:30", "2024-01-31 15:00:00+05:30"),
        *("2024/01/31 09:30:00", "2024-01-31 09:30:00 UTC", "31.01.2024 09:30"),
        *("31 Jan 2024 09:30", "1706693400", "1706693400000", "1706693400000000"),
        *("202401310930", "20240131093000", "2024-01-31 10:30:00 +0100", "2024-01-31 9:30 AM"),
    ],
)
def test_times_are_read_however_they_are_spelled(read, spelling):
    assert read(f"arm,reward,time\na,1,{spelling}")[0]["time"] == 1_706_693_400_000_000


def test_a_mapping_chooses_ignores_and_reaches_into_json(read):
    assert read("id,arm,x,y\n1,no,a,1", "arm=X", "reward=y", "id=") == [{"arm": "a", "reward": 1}]
    nested = '{"arm": "a", "it\'s/~": {"paid": 2}}'
    assert read(nested, "reward=it's/~.paid") == [{"arm": "a", "reward": 2}]


def test_a_nested_column_that_no_row_has_is_refused(read):
    with pytest.raises(BadInput, match=r"no column 'context\.visitor'"):
        read('{"arm": "a", "reward": 1, "context": {"guest": "ann"}}', "user=context.visitor")


def test_json_text_that_looks_like_a_float_or_a_list_stays_as_it_is(read):
    row = {"arm": "[new] 2.0", "reward": 1, "user": "7.0"}
    assert read(json.dumps(row)) == [row]


@pytest.mark.parametrize("word", ["NULL", "NA", "None", "nan", "#N/A"])
def test_a_word_for_missing_is_no_user_and_no_rating_but_may_be_an_arm(read, word):
    rows = read(f"arm,reward,user\n{word},{word},{word}", rewards=Rewards(may_be_empty=True))
    assert rows == [{"arm": word, "reward": None, "user": None}]


def test_a_parquet_rating_of_nan_was_never_rated(tmp_path):
    pq.write_table(pa.table({"arm": ["a", "b"], "rating": [float("nan"), 3]}), tmp_path / "rows")
    rows = read_rows(tmp_path / "rows", rewards=Rewards(may_be_empty=True))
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
        read(content, rewards=Rewards(0, 5))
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
        (gzip.compress(CLEAN.encode())[:-9], "ended before"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_file_that_cannot_be_read_surely_is_refused_with_the_cause(read, content, cause):
    with pytest.raises(BadInput, match=cause):
        read(content)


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
