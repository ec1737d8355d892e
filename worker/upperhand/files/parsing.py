"""The SQL that turns a cell's text into a number, a time or a name, or else into NULL."""

from collections.abc import Collection

from upperhand.files.relation import literal, literals
from upperhand.files.spelling import Spelling

TRUTHS = ("true", "yes", "t", "y")
FALSEHOODS = ("false", "no", "f", "n")
CLOCKS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
# DuckDB's cast does not know these.
OTHER_TIMES = [
    *("%Y-%m-%d %I:%M %p", "%Y-%m-%d %I:%M:%S %p", "%Y-%m-%d-%H.%M.%S.%f"),
    *("%d-%b-%y %I.%M.%S.%f %p", "%a, %d %b %Y %H:%M:%S GMT", "%a, %d %b %Y %H:%M:%S %z"),
    *("%B %d, %Y, %I:%M %p", "%b %d, %Y, %I:%M:%S %p", "%b %d %Y %I:%M%p", "%Y%m%dT%H%M%SZ"),
    *("%a %b %d %H:%M:%S UTC %Y", "%d/%b/%Y:%H:%M:%S %z", "%Y-%m-%d %H:%M:%S,%g"),
]
# DuckDB knows only the winter's names for these zones.
SUMMER_ZONES = {"PDT": "-07", "MDT": "-06", "CDT": "-05", "EDT": "-04", "CEST": "+02"}
DIGITS_ONLY = ["%Y%m%d", "%Y%m%d%H%M", "%Y%m%d%H%M%S"]
POINT_ZERO = r"^(0|-?[1-9]\d*)\.0+$"
_CURRENCY = r"^(-?)(?:[A-Z]{0,2}\p{Sc}|[A-Z]{3}\b)\pZ*|\pZ*\p{Sc}$|\pZ+[A-Z]{3}$"


def number(text: str, thousands: str = "", decimal_comma: bool = False) -> str:
    """0,5 is a half, but 1,500 could be either of two numbers. Beside 0,5 so could 1.500.

    Knowing which mark stands between `thousands` settles both.
    """
    bare = rf"regexp_replace({text}, '{_CURRENCY}', '\1', 'g')"
    three_digits = rf"regexp_full_match({bare}, '-?[1-9]\d?\d?[,.]\d\d\d')"

    def grouped(mark: str, point: str) -> str:
        pattern = literal(rf"-?[1-9]\d?\d?({mark}\d\d)*({mark}\d\d\d)+({point}\d+)?")
        return rf"""WHEN regexp_full_match({bare}, {pattern})
            THEN replace(regexp_replace({bare}, {literal(mark)}, '', 'g'), ',', '.')"""

    settled = {
        ",": f"replace({bare}, ',', '')",
        ".": f"replace(replace({bare}, '.', ''), ',', '.')",
    }
    spaced = grouped("[\\pZ'\u2019]", "[.,]")
    rewritten = f"""CASE
        WHEN lower({text}) IN ({literals(TRUTHS)}) THEN '1'
        WHEN lower({text}) IN ({literals(FALSEHOODS)}) THEN '0'
        WHEN {three_digits} THEN {settled.get(thousands, "NULL")}
        {grouped(",", "[.]")} {grouped("[.]", ",")} {spaced}
        ELSE replace({bare}, ',', '.') END"""
    plain = f"try_cast({text} AS DOUBLE)"
    if thousands == "." or (decimal_comma and not thousands):
        plain = (
            rf"CASE WHEN NOT regexp_full_match({text}, '-?[1-9]\d?\d?\.\d\d\d') THEN {plain} END"
        )
    return f"coalesce({plain}, try_cast({rewritten} AS DOUBLE))"


def share(text: str) -> str:
    """A number, or a percentage as a spreadsheet saves it."""
    percent = number(f"rtrim({text}, '% \xa0')")
    return f"CASE WHEN suffix({text}, '%') THEN {percent} / 100 ELSE {number(text)} END"


def time(text: str, spelling: Spelling) -> str:
    """Microseconds since 1970."""
    count = f"try_cast({text} AS DOUBLE)"
    spellings = [date + clock for date in spelling.dates for clock in CLOCKS] + OTHER_TIMES
    # Warehouses put a space before the offset, and Java puts the zone's name after it.
    compact = rf"regexp_replace({text}, ' ?(Z|[+-]\d\d:?\d\d| [+-]\d\d)( [A-Z]+|\[.*\])?$', '\1')"
    for zone, offset in SUMMER_ZONES.items():
        compact = f"replace({compact}, ' {zone}', '{offset}')"
    # DuckDB takes BST for Bangladesh's time, where most who write it mean Britain's.
    # The pattern of a year keeps 01/02/03 from passing as a day of the year 1.
    return rf"""CASE
        WHEN suffix({text}, ' BST') AND NOT regexp_matches({text}, ' ?[+-]\d\d:?\d\d BST$')
        THEN NULL
        WHEN regexp_matches({text}, '^\d\d\d\d[-/]') THEN epoch_us(coalesce(
            try_cast({text} AS TIMESTAMPTZ),
            try_cast(regexp_replace({compact}, ' ([+-]\d\d)$', '\1') AS TIMESTAMPTZ),
            try_strptime({text}, {OTHER_TIMES})))
        WHEN strlen({text}) IN (8, 12, 14) AND regexp_full_match({text}, '(19[7-9]|2[01])\d+')
        THEN epoch_us(try_strptime({text}, {DIGITS_ONLY}))
        WHEN {count} IS NOT NULL THEN try_cast({count} * CASE WHEN {count} < 1e11 THEN 1e6
            WHEN {count} < 1e14 THEN 1e3 WHEN {count} < 1e17 THEN 1 ELSE 1e-3 END AS BIGINT)
        ELSE epoch_us(try_strptime(regexp_replace({text}, '(\.\d{{6}})\d+', '\1'), {spellings}))
        END"""


def whole_number(text: str, kept: Collection[str]) -> str:
    """Turns 12.0 into 12, unless it is among the names to be `kept`."""
    known = literals(["", *(name for name in kept if ".0" in name)])
    return rf"""CASE WHEN contains({text}, '.0') AND {text} NOT IN ({known})
        THEN regexp_replace({text}, '{POINT_ZERO}', '\1') ELSE {text} END"""
