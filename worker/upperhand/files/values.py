"""The SQL that turns each cell's text into its value, and says what is wrong with a row."""

from dataclasses import dataclass

from duckdb import DuckDBPyConnection

from upperhand.files.relation import NAMES, Relation, literal
from upperhand.runtime import limits

# How databases, spreadsheets and languages write a missing value. As a user it would be one very
# busy person.
MISSING = ("NULL", "null", r"\N", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "None")
BLANK = "blank"
TRUTHS = "'true', 'yes', 't', 'y'"
FALSEHOODS = "'false', 'no', 'f', 'n'"
DATES = ("%d.%m.%Y", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y")
CLOCKS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
# Those that DuckDB's cast does not know.
YEAR_FIRST = ["%Y-%m-%d %H:%M:%S %z", "%Y-%m-%d %I:%M %p", "%Y-%m-%d %I:%M:%S %p"]
DIGITS_ONLY = ["%Y%m%d", "%Y%m%d%H%M", "%Y%m%d%H%M%S"]
EXPORT_TYPES = {
    "model": "BIGINT",
    "eligible": "BIGINT",
    "affinity": "DOUBLE",
    **dict.fromkeys(("arms", "exclude"), "VARCHAR[]"),
    **dict.fromkeys(("holdout", "imported", "unprompted"), "BOOLEAN"),
}
YEAR_2200_US = 7_258_118_400_000_000


@dataclass(frozen=True)
class Rewards:
    """The rewards that a file may hold."""

    low: float = -limits.REWARD
    high: float = limits.REWARD
    may_be_empty: bool = False
    clicks: bool = False


@dataclass(frozen=True)
class Spelling:
    """What other rows show about a cell that could be read in two ways."""

    dates: tuple[str, ...]
    decimal_comma: bool


def spelling_of(database: DuckDBPyConnection, relation: Relation) -> Spelling:
    rewards = f"SELECT {relation.cells['reward']} AS r FROM {relation.source} LIMIT 1000"
    commas = database.sql(rf"FROM ({rewards}) WHERE regexp_matches(r, '^\s*-?\d+,\d+\s*$')")
    return Spelling(_dates_in(database, relation), bool(commas.fetchall()))


def _dates_in(database: DuckDBPyConnection, relation: Relation) -> tuple[str, ...]:
    """The spellings to try. 01/02/2024 is one only if other rows show which number is the day."""
    if "time" not in relation.cells:
        return DATES
    texts = f"SELECT {relation.cells['time']} AS t FROM {relation.source}"
    slashed = r"regexp_matches(t, '^\d\d?/\d\d?/\d{4}')"
    if not database.sql(f"SELECT 1 FROM ({texts} LIMIT 1000) WHERE {slashed} LIMIT 1").fetchall():
        return DATES
    is_day = ", ".join(f"max(split_part(t, '/', {place})::INT) > 12" for place in (1, 2))
    [(first, second)] = database.sql(f"SELECT {is_day} FROM ({texts}) WHERE {slashed}").fetchall()
    return DATES if first == second else ("%d/%m/%Y" if first else "%m/%d/%Y", *DATES)


def query(
    relation: Relation, required: tuple[str, ...], rewards: Rewards, spelling: Spelling
) -> str:
    """Selects each field, and `problem`: NULL for a good row and BLANK for an empty one."""
    fields = list(relation.cells)
    optional = {"user", "id", "propensity", "time", *["reward"] * rewards.may_be_empty}
    cells = [f"{cell} AS {field}_cell" for field, cell in relation.cells.items()]
    texts = [
        f"{_text(f'{field}_cell', field in optional and not relation.exported)} AS {field}_text"
        for field in fields
    ]
    values = [f"{_value(field, spelling)} AS {field}_value" for field in fields]
    needed = [field for field in required if field != "reward" or not rewards.may_be_empty]
    checks = [f"WHEN {field}_text IS NULL THEN '{field} is empty'" for field in needed]
    for field in fields:
        shown = f"'{field} \"' || left({field}_text, 40) || '\" '"
        faults = _faults(field, rewards, relation.exported)
        checks += [f"WHEN {bad} THEN {shown} || '{why}'" for bad, why in faults]
    return f"""
        SELECT {", ".join(f'{field}_value AS "{field}"' for field in fields)}, CASE
            WHEN blank THEN '{BLANK}' WHEN malformed IS NOT NULL THEN malformed
            {" ".join(checks)} END AS problem
        FROM (SELECT *, {", ".join(values)} FROM (SELECT *, {", ".join(texts)} FROM (
            SELECT {", ".join(cells)}, {relation.malformed} AS malformed,
                CASE WHEN {relation.cells["arm"]} > '!' THEN false ELSE {relation.blank} END blank
            FROM {relation.source})))"""


def _text(cell: str, may_be_missing: bool) -> str:
    if not may_be_missing:
        return f"CASE WHEN {cell} <> '' THEN {cell} END"
    long = f"strlen({cell}) > {max(map(len, MISSING))}"
    words = ", ".join(map(literal, ("", *MISSING)))
    return f"CASE WHEN {long} THEN {cell} WHEN NOT contains([{words}], {cell}) THEN {cell} END"


def _value(field: str, spelling: Spelling) -> str:
    text = f"{field}_text"
    if field in ("reward", "propensity"):
        # 0,5 is a half, but 1,500 could be either of two numbers. Beside 0,5 so could 1.500.
        unclear = rf"regexp_full_match({text}, '-?[1-9]\d?\d?[,.]\d\d\d')"
        number = f"""coalesce(try_cast({text} AS DOUBLE), CASE
            WHEN lower({text}) IN ({TRUTHS}) THEN 1 WHEN lower({text}) IN ({FALSEHOODS}) THEN 0
            WHEN NOT {unclear} THEN try_cast(replace({text}, ',', '.') AS DOUBLE) END)"""
        doubtful = spelling.decimal_comma and field == "reward"
        return f"CASE WHEN NOT {unclear} THEN {number} END" if doubtful else number
    if field == "time":
        number = f"try_cast({text} AS DOUBLE)"
        spellings = [date + clock for date in spelling.dates for clock in CLOCKS]
        # The pattern keeps 01/02/03 from passing as a day of the year 1.
        return rf"""CASE
            WHEN regexp_matches({text}, '^\d\d\d\d[-/]')
            THEN epoch_us(coalesce(
                try_cast({text} AS TIMESTAMPTZ), try_strptime({text}, {YEAR_FIRST})))
            WHEN strlen({text}) IN (8, 12, 14) AND regexp_full_match({text}, '(19[7-9]|2[01])\d+')
            THEN epoch_us(try_strptime({text}, {DIGITS_ONLY}))
            WHEN {number} IS NOT NULL THEN try_cast({number} * CASE WHEN {number} < 1e11 THEN 1e6
                WHEN {number} < 1e14 THEN 1e3 WHEN {number} < 1e17 THEN 1 ELSE 1e-3 END AS BIGINT)
            ELSE epoch_us(try_strptime({text}, {spellings})) END"""
    if field in ("arms", "exclude"):
        return f"try_cast(try_cast({text} AS JSON) AS VARCHAR[])"
    if field in EXPORT_TYPES:
        return f"try_cast({text} AS {EXPORT_TYPES[field]})"
    return text


def _faults(field: str, rewards: Rewards, exported: bool) -> list[tuple[str, str]]:
    value = f"{field}_value"
    unread = f"{value} IS NULL AND {field}_text IS NOT NULL"
    if field in ("reward", "propensity"):
        faults = [(f"({unread}) OR NOT isfinite({value})", "is not a number such as 1500 or 0.25")]
        if field == "propensity":
            return [*faults, (f"{value} <= 0 OR {value} > 1", "must be above 0 and at most 1")]
        if rewards.clicks:
            return [*faults, (f"{value} <> 0 AND {value} <> 1", "is not 0 or 1, as a click is")]
        outside = f"{value} NOT BETWEEN '{rewards.low!r}'::DOUBLE AND '{rewards.high!r}'::DOUBLE"
        return [*faults, (outside, f"is outside {rewards.low:g} to {rewards.high:g}")]
    if field == "time":
        return [
            (unread, "is not a clear time: write the year first, as in 2024-01-31 09:30:00"),
            (f"{value} NOT BETWEEN 0 AND {YEAR_2200_US}", "is before 1970 or after 2199"),
        ]
    if field in NAMES:
        longest = limits.NAME_LENGTH
        too_long = f"strlen({value}) > {longest} AND length({value}) > {longest}"
        faults = [(too_long, f"is over {longest} characters long")]
        # A spreadsheet or a float turns many long ids into one, such as 1.23457E+15.
        rounded = rf"""strlen({value}) > 6 AND contains({value}, '+')
            AND regexp_full_match({value}, '\d[.,]\d+[eE]\+\d\d')"""
        lost = "is a number that has lost its last digits: save the column as text"
        return faults if exported else [*faults, (rounded, lost)]
    return [(unread, "is not as it was exported")] if field in EXPORT_TYPES else []
