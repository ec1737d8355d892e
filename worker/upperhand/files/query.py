"""The query that selects a file's fields, and says what is wrong with each row."""

from collections.abc import Collection
from dataclasses import dataclass

from upperhand.files import parsing
from upperhand.files.headers import USUAL_NAMES, label, metric_of
from upperhand.files.relation import NAMES, Relation, literal, literals
from upperhand.files.spelling import Spelling
from upperhand.runtime import limits
from upperhand.runtime.user_keys import NO_USER_NAMES

# Databases, spreadsheets and languages write a missing value in these ways.
MISSING = ("NULL", "null", r"\N", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "None")
BLANK = "blank"
TOTALS = "it is a totals row: delete it"
# As spreadsheets label the row, in the languages that they are most used in.
TOTALS_LABEL = (
    r"(?i)^(grand |sub)?(total[se]?( général| general| geral)?|totaal|sum(me|a)?"
    r"|gesamt(summe|ergebnis)?|ergebnis|итого|合计|总计|合計|総計|합계):?( \(.*\))?$"
)
AS_WRITTEN = ("arm_as_written", "user_as_written")
EXPORT_TYPES = {
    "model": "BIGINT",
    "eligible": "BIGINT",
    "affinity": "DOUBLE",
    **dict.fromkeys(("arms", "exclude"), "VARCHAR[]"),
    **dict.fromkeys(("holdout", "imported", "unprompted", "sticky"), "BOOLEAN"),
}
YEAR_2200_US = 7_258_118_400_000_000
_LOST_DIGITS = "is a number that has lost its last digits: save the column as text"


@dataclass(frozen=True)
class Allowed:
    """What a file's cells may hold."""

    low: float = -limits.REWARD
    high: float = limits.REWARD
    clicks: bool = False
    arms: Collection[str] = ()
    """Arms that are known, so that one named 2.0 is not taken for the number 2."""
    click_metrics: Collection[str] = ()
    """The fields of the metrics that are clicks. The other metrics are amounts."""


def query(relation: Relation, filled: Collection[str], allowed: Allowed, spelling: Spelling) -> str:
    """Selects each field, `AS_WRITTEN`, and `problem`: NULL for a good row, BLANK for an empty one.

    The fields that must be `filled` are those whose cell may not be empty.
    """
    fields = list(relation.cells)
    metrics = [field for field in fields if metric_of(field) is not None]
    optional = [] if relation.exported else [*USUAL_NAMES.keys() - {"arm"}, *metrics]
    raw = [f"{cell} AS {field}_cell" for field, cell in relation.cells.items()]
    texts = [f"{_text(f'{field}_cell', field in optional)} AS {field}_text" for field in fields]
    values = [f"{_value(field, allowed, spelling)} AS {field}_value" for field in fields]
    checks = [f"WHEN {field}_text IS NULL THEN '{field} is empty'" for field in filled]
    for field in fields:
        shown = f"{literal(label(field))} || ' \"' || left({field}_text, 40) || '\" '"
        faults = _faults(field, allowed, relation.exported)
        checks += [f"WHEN {bad} THEN {shown} || '{why}'" for bad, why in faults]
    selected = ", ".join(f'{field}_value AS "{field}"' for field in fields)
    labelled = " OR ".join(f"regexp_matches({field}_text, '{TOTALS_LABEL}')" for field in fields)
    return f"""
        SELECT {selected}, arm_text AS arm_as_written,
            {"user_text" if "user" in fields else "NULL::VARCHAR"} AS user_as_written,
            CASE WHEN blank THEN '{BLANK}' WHEN fault IS NULL THEN NULL
                WHEN {labelled} THEN '{TOTALS}' ELSE fault END AS problem
        FROM (SELECT *, CASE WHEN malformed IS NOT NULL THEN malformed {" ".join(checks)} END fault
        FROM (SELECT *, {", ".join(values)} FROM (SELECT *, {", ".join(texts)} FROM (
            SELECT {", ".join(raw)}, {relation.malformed} AS malformed,
                CASE WHEN {relation.cells["arm"]} > '!' THEN false ELSE {relation.blank} END blank
            FROM {relation.source}))))"""


def _text(cell: str, may_be_missing: bool) -> str:
    if not may_be_missing:
        return f"CASE WHEN {cell} <> '' THEN {cell} END"
    long = f"strlen({cell}) > {max(map(len, MISSING))}"
    words = literals(["", *MISSING])
    return f"CASE WHEN {long} THEN {cell} WHEN NOT contains([{words}], {cell}) THEN {cell} END"


def _value(field: str, allowed: Allowed, spelling: Spelling) -> str:
    text = f"{field}_text"
    if field == "reward" or metric_of(field) is not None:
        return parsing.number(text, spelling.thousands, spelling.decimal_comma)
    if field == "propensity":
        return parsing.share(text)
    if field == "position":
        whole = rf"regexp_extract({text}, '^\s*(\d+)([.,]0*)?\s*$', 1)"
        return f"try_cast({whole} AS INTEGER)"
    if field == "time":
        return parsing.time(text, spelling)
    if field in spelling.whole_numbers:
        text = parsing.whole_number(text, allowed.arms if field == "arm" else ())
    if field == "user":
        return f"CASE WHEN NOT contains([{literals(NO_USER_NAMES)}], user_text) THEN {text} END"
    if field in ("arms", "exclude"):
        return f"try_cast(try_cast({text} AS JSON) AS VARCHAR[])"
    if field in EXPORT_TYPES:
        return f"try_cast({text} AS {EXPORT_TYPES[field]})"
    return text


def _faults(field: str, allowed: Allowed, exported: bool) -> list[tuple[str, str]]:
    value = f"{field}_value"
    unread = f"{value} IS NULL AND {field}_text IS NOT NULL"
    if is_metric := metric_of(field) is not None:
        allowed = Allowed(low=0.0, clicks=field in allowed.click_metrics)
    if is_metric or field in ("reward", "propensity"):
        faults = [(f"({unread}) OR NOT isfinite({value})", "is not a number such as 1500 or 0.25")]
        if field == "propensity":
            return [*faults, (f"{value} <= 0 OR {value} > 1", "must be above 0 and at most 1")]
        if allowed.clicks:
            return [*faults, (f"{value} <> 0 AND {value} <> 1", "is not 0 or 1, as a click is")]
        outside = f"{value} NOT BETWEEN '{allowed.low!r}'::DOUBLE AND '{allowed.high!r}'::DOUBLE"
        return [*faults, (outside, f"is outside {allowed.low:g} to {allowed.high:g}")]
    if field == "time":
        # A spreadsheet shows six digits of a long number, and saves what it shows.
        rounded = r"contains(time_text, 'E') AND regexp_matches(time_text, '^\d([.,]\d{1,6})?E\+')"
        return [
            (rounded, _LOST_DIGITS),
            (f"{unread} AND suffix(time_text, ' BST')", "has an unclear zone: write its offset"),
            (unread, "is not a clear time: write the year first, as in 2024-01-31 09:30:00"),
            (f"{value} NOT BETWEEN 0 AND {YEAR_2200_US}", "is before 1970 or after 2199"),
        ]
    if field == "position":
        return [
            (f"{value} = 0", "is not counted from 1: add 1 to every position"),
            (
                f"({unread}) OR {value} > {limits.SLATE}",
                f"is not a whole number up to {limits.SLATE}",
            ),
        ]
    if field in NAMES:
        longest = limits.NAME_LENGTH
        too_long = f"strlen({value}) > {longest} AND length({value}) > {longest}"
        faults = [(too_long, f"is over {longest} characters long")]
        # A spreadsheet or a float turns many long ids into one, such as 1.23457E+15.
        rounded = rf"""strlen({value}) > 6 AND contains({value}, '+')
            AND regexp_full_match({value}, '\d[.,]\d+[eE]\+\d\d')"""
        return faults if exported else [*faults, (rounded, _LOST_DIGITS)]
    return [(unread, "is not as it was exported")] if field in EXPORT_TYPES else []
