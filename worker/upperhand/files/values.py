"""The SQL that turns each cell's text into its value, and says what is wrong with a row."""

from dataclasses import dataclass

from duckdb import DuckDBPyConnection

from upperhand import limits
from upperhand.files.formats import Relation

# How databases, R and pandas write a missing value. As a user it would be one very busy person.
MISSING = ("NULL", "null", r"\N", "NA", "NaN")
BLANK = "blank"
TRUTHS = "'true', 'yes', 't', 'y'"
FALSEHOODS = "'false', 'no', 'f', 'n'"
DATES = ("%d.%m.%Y", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y")
CLOCKS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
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


def dates_in(database: DuckDBPyConnection, relation: Relation) -> tuple[str, ...]:
    """The spellings to try. 01/02/2024 is one only if other rows show which number is the day."""
    if "time" not in relation.cells:
        return DATES
    texts = f"SELECT {_text(relation.cells['time'], 'time', relation)} AS t FROM {relation.source}"
    slashed = r"regexp_matches(t, '^\d\d?/\d\d?/\d{4}')"
    if not database.sql(f"SELECT 1 FROM ({texts} LIMIT 1000) WHERE {slashed} LIMIT 1").fetchall():
        return DATES
    is_day = ", ".join(f"max(split_part(t, '/', {place})::INT) > 12" for place in (1, 2))
    [(first, second)] = database.sql(f"SELECT {is_day} FROM ({texts}) WHERE {slashed}").fetchall()
    return DATES if first == second else ("%d/%m/%Y" if first else "%m/%d/%Y", *DATES)


def query(
    relation: Relation, required: tuple[str, ...], rewards: Rewards, dates: tuple[str, ...]
) -> str:
    """Selects each field, and `problem`: NULL for a good row and BLANK for an empty one."""
    fields = list(relation.cells)
    texts = [
        f"{_text(cell, field, relation)} AS {field}_text" for field, cell in relation.cells.items()
    ]
    values = [f"{_value(field, dates)} AS {field}_value" for field in fields]
    needed = [field for field in required if field != "reward" or not rewards.may_be_empty]
    checks = [f"WHEN {field}_text IS NULL THEN '{field} is empty'" for field in needed]
    for field in fields:
        shown = f"'{field} \"' || left({field}_text, 40) || '\" '"
        checks += [f"WHEN {bad} THEN {shown} || '{why}'" for bad, why in _faults(field, rewards)]
    return f"""
        SELECT {", ".join(f'{field}_value AS "{field}"' for field in fields)}, CASE
            WHEN blank THEN '{BLANK}' WHEN malformed IS NOT NULL THEN malformed
            {" ".join(checks)} END AS problem
        FROM (SELECT *, {", ".join(values)} FROM (
            SELECT {", ".join(texts)}, {relation.malformed} AS malformed,
                CASE WHEN {relation.cells["arm"]} > '!' THEN false ELSE {relation.blank} END blank
            FROM {relation.source}))"""


def _text(cell: str, field: str, relation: Relation) -> str:
    if relation.typed_by_hand and relation.exported:
        # The writer puts a quote before text that a spreadsheet would run.
        cell = f"CASE WHEN prefix({cell}, '''') THEN {cell}[2:] ELSE {cell} END"
    elif relation.typed_by_hand:
        # Testing first is several times faster than trimming every cell.
        padded = f"prefix({cell}, ' ') OR suffix({cell}, ' ')"
        cell = f"CASE WHEN {padded} THEN trim({cell}) ELSE {cell} END"
    if field in ("user", "id", "propensity", "time") and not relation.exported:
        present = " AND ".join(f"{cell} <> '{word}'" for word in ("", *MISSING))
        return f"CASE WHEN {present} THEN {cell} END"
    return f"CASE WHEN {cell} <> '' THEN {cell} END"


def _value(field: str, dates: tuple[str, ...]) -> str:
    text = f"{field}_text"
    if field in ("reward", "propensity"):
        # 0,5 is a half, but 1,500 could be either of two numbers.
        return rf"""coalesce(try_cast({text} AS DOUBLE), CASE
            WHEN lower({text}) IN ({TRUTHS}) THEN 1 WHEN lower({text}) IN ({FALSEHOODS}) THEN 0
            WHEN NOT regexp_full_match({text}, '-?[1-9]\d?\d?,\d\d\d')
            THEN try_cast(replace({text}, ',', '.') AS DOUBLE) END)"""
    if field == "time":
        number = f"try_cast({text} AS DOUBLE)"
        spellings = [date + clock for date in dates for clock in CLOCKS]
        # The pattern keeps 01/02/03 from passing as a day of the year 1.
        return rf"""CASE
            WHEN regexp_matches({text}, '^\d\d\d\d[-/]')
            THEN epoch_us(try_cast({text} AS TIMESTAMPTZ))
            WHEN strlen({text}) = 8 AND {number} BETWEEN 19700101 AND 21991231
            THEN epoch_us(try_strptime({text}, '%Y%m%d'))
            WHEN {number} IS NOT NULL THEN try_cast({number} * CASE WHEN {number} < 1e11 THEN 1e6
                WHEN {number} < 1e14 THEN 1e3 WHEN {number} < 1e17 THEN 1 ELSE 1e-3 END AS BIGINT)
            ELSE epoch_us(try_strptime({text}, {spellings})) END"""
    if field in ("arms", "exclude"):
        return f"try_cast(try_cast({text} AS JSON) AS VARCHAR[])"
    if field in EXPORT_TYPES:
        return f"try_cast({text} AS {EXPORT_TYPES[field]})"
    return text


def _faults(field: str, rewards: Rewards) -> list[tuple[str, str]]:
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
    if field in ("arm", "user", "id"):
        longest = limits.NAME_LENGTH
        too_long = f"strlen({value}) > {longest} AND length({value}) > {longest}"
        return [(too_long, f"is over {longest} characters long")]
    return [(unread, "is not as it was exported")] if field in EXPORT_TYPES else []
