"""Between days and months since 1970 in the Gregorian calendar, for ints of the graph.

Years are taken to start in March, so that a leap day comes last, and five months then have 153 days.
"""

from typing import Any

#: From the first of March of the year 0 to the first of January 1970.
_DAYS, _MONTHS = 719_468, 1970 * 12 - 2
#: The days of 400 years, and of 4.
_ERA, _OLYMPIAD = 146_097, 1461


def first_day(months: Any) -> Any:
    year, month = (months + _MONTHS) // 12, (months + _MONTHS) % 12
    return year * 365 + year // 4 - year // 100 + year // 400 + (month * 153 + 2) // 5 - _DAYS


def month_of(days: Any) -> Any:
    quarters = (days + _DAYS) * 4 + 3
    century, quarters = quarters // _ERA, quarters % _ERA // 4 * 4 + 3
    year, day = century * 100 + quarters // _OLYMPIAD, quarters % _OLYMPIAD // 4
    return year * 12 + (day * 5 + 2) // 153 - _MONTHS
