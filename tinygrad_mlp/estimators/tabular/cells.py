"""One cell as a number, a date or a level, however it is spelled.

Each reader takes the `form` in which its column spells text, and raises a ValueError on a cell
that is not in that form.
"""

import math
import re
import unicodedata
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

_GAP_WORDS = {"", "-", "--", "---", ".", "?", "#n/a", "n/a", "n.a.", "na", "<na>", "nan", "nat"}
_GAP_WORDS |= {"null", "none", "missing", "unknown"}
_GAP_TYPES = ("NoneType", "NAType", "NaTType", "MaskedConstant")
_TRUTHS = {"true": 1.0, "false": 0.0}
_NUMBER_TYPES = (float, int, np.bool_, Real, Decimal)
_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)

_PLAIN = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)", re.IGNORECASE | re.ASCII)
_CLOCK = re.compile(r"(?:(-?\d+) days?,? \+?)?(\d\d?):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?", re.ASCII)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
# A sign on either side of a currency, digits with marks, and a currency or a per cent sign.
_AMOUNT = re.compile(r"([+\-\u2212(]?)\s*([$€£¥₹]?)\s*(-?)(\d[\d.,'\s]*?)\s*([$€£¥₹%]?)\)?")
_DIGITS = {  # by form: the pattern, and what makes plain digits of it
    "decimal point": (
        re.compile(r"(\d+|[1-9]\d{0,2}([,'\s]\d{3})+)(\.\d+)?"),
        str.maketrans("", "", ",'"),
    ),
    "decimal comma": (
        re.compile(r"(\d+|[1-9]\d{0,2}([.'\s]\d{3})+)(,\d+)?"),
        str.maketrans(",", ".", ".'"),
    ),
}
NUMBER_FORMS = tuple(_DIGITS)

_DAYS = [
    *(
        mark.join(order).replace("Y", year)
        for order in (("%d", "%m", "%Y"), ("%m", "%d", "%Y"), ("%Y", "%m", "%d"))
        for mark in "/.-"
        for year in "Yy"
    ),
    *("%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%d-%b-%Y", "%d-%b-%y"),
    *("%Y-%m", "%b %Y", "%B %Y", "%b-%Y"),
]
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
DATE_FORMS = tuple(day + hour for day in _DAYS for hour in _TIMES)

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_LIKE_A_DATE = re.compile(
    r"(\w+, )?(\d{4}([/.-]\d\d?){2}|(\d\d?[/.-]){2}\d{4}|(\d\d?/){2}\d\d|(\d\d[.-]){2}\d\d"
    rf"|(19|20)\d\d-(0\d|1[0-2])|(\d\w{{0,3}}[ .-]+)?{_MONTH}[ -](\d\w{{0,3}},? )?\d\d(\d\d)?)"
    r"([ T,]+\d\d?:\d\d.*)?",
    re.IGNORECASE,
)


def is_gap(cell: Any) -> bool:
    if isinstance(cell, float | np.floating | Decimal | np.datetime64 | np.timedelta64):
        return bool(cell != cell)
    return type(cell).__name__ in _GAP_TYPES


def spells_a_gap(cell: Any) -> bool:
    """Among numbers and dates, words such as "n/a" are gaps too."""
    return cell.strip().lower() in _GAP_WORDS if isinstance(cell, str) else is_gap(cell)


def looks_like_a_date(cell: Any) -> bool:
    if isinstance(cell, str):
        return bool(_LIKE_A_DATE.fullmatch(cell.strip()))
    return isinstance(cell, date | np.datetime64)


def looks_like_a_number(cell: Any) -> bool:
    if isinstance(cell, str):
        text = cell.strip()
        return text.lower() in _TRUTHS or any(p.fullmatch(text) for p in (_PLAIN, _CLOCK, _AMOUNT))
    return isinstance(cell, (*_NUMBER_TYPES, timedelta, time))


def currency_of(cell: Any) -> str:
    amount = _AMOUNT.fullmatch(cell.strip()) if isinstance(cell, str) else None
    return (amount[2] + amount[5]).replace("%", "") if amount else ""


def as_number(cell: Any, form: str) -> float:
    """Durations and times of day are in seconds. The form "" takes digits as Python does."""
    if isinstance(cell, _NUMBER_TYPES) and not isinstance(cell, np.timedelta64):
        return float(cell)
    if spells_a_gap(cell):
        return math.nan
    if isinstance(cell, timedelta | np.timedelta64):
        return float(cell / np.timedelta64(1, "s"))
    if isinstance(cell, str | time):
        return _spelled_number(str(cell).strip(), form)
    raise ValueError("is not a number")


def _spelled_number(text: str, form: str) -> float:
    if form != "decimal comma" and _PLAIN.fullmatch(text):
        return float(text)
    if text.lower() in _TRUTHS:
        return _TRUTHS[text.lower()]
    if clock := _CLOCK.fullmatch(text):
        days, hours, minutes, seconds = (float(part or 0) for part in clock.groups())
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    amount = _AMOUNT.fullmatch(text)
    if form and amount and _DIGITS[form][0].fullmatch(amount[4]):
        size = float("".join(amount[4].translate(_DIGITS[form][1]).split()))
        sign = -1 if amount[1] not in "+" or amount[3] else 1
        return sign * size / (100 if amount[5] == "%" else 1)
    raise ValueError(f"is not a number with a {form}" if form else "is not a plain number")


def as_seconds(cell: Any, form: str) -> float:
    """The time since 1970 began. A time with no zone counts as UTC. ISO text is always read."""
    if spells_a_gap(cell):
        return math.nan
    if isinstance(cell, np.datetime64):
        return float(seconds_of(cell))
    if isinstance(cell, str):
        cell = _spelled_date(cell.strip(), form)
    if not isinstance(cell, date):
        raise ValueError("is not a date")
    moment = cell if isinstance(cell, datetime) else datetime.combine(cell, time())
    return (moment.replace(tzinfo=moment.tzinfo or timezone.utc) - _EPOCH).total_seconds()


def seconds_of(dates: Any) -> Any:
    return (dates.astype("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")


def _spelled_date(text: str, form: str) -> datetime:
    try:
        if _ISO_DATE.match(text) and not form.startswith("%Y-"):
            return datetime.fromisoformat(re.sub(r"Z$| UTC$", "+00:00", text))
        return datetime.strptime(text, form)
    except ValueError:
        raise ValueError(f"is not a date of the form {form or '%Y-%m-%d'}") from None


def as_level(cell: Any) -> str:
    """The name of a category's level. A gap is "", and 1, 1.0 and "1" are one level."""
    if isinstance(cell, str):
        return unicodedata.normalize("NFKC", cell).strip()
    if is_gap(cell):
        return ""
    if isinstance(cell, float | np.floating) and float(cell).is_integer():
        return str(int(cell))
    return str(cell)
