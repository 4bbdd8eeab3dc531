"""Arrow's dates and times as Python's. The native module calls this."""

import re
from datetime import datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

_EPOCH = datetime(1970, 1, 1)


def from_counts(kind: str, unit_nanos: int, zone: str | None, counts: list[int | None]) -> list[object]:
    """Python has no nanoseconds, so those are dropped."""
    local = None if zone is None else _zone(zone)

    def convert(count: int) -> object:
        span = timedelta(microseconds=count * unit_nanos // 1000)
        if kind == "timedelta":
            return span
        moment = _EPOCH + span
        if kind == "datetime":
            return moment if local is None else moment.replace(tzinfo=timezone.utc).astimezone(local)
        return moment.date() if kind == "date" else moment.time()

    return [None if count is None else convert(count) for count in counts]


def _zone(name: str) -> tzinfo:
    if name in ("UTC", "Z"):
        return timezone.utc
    if offset := re.fullmatch(r"(?:UTC)?([+-])(\d\d):?(\d\d)?", name):
        span = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
        return timezone(-span if offset[1] == "-" else span)
    return ZoneInfo(name)
