"""A service's notice that it will stop answering this client."""

import re
from collections.abc import Mapping
from email.utils import parsedate_tz

from vipcop_remote.errors import redacted

_LINK = re.compile(r'<(?P<url>https?://[!-;=?-~]+)>[^,<]*rel="?(deprecation|sunset)')
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")


def retirement_notice(host: str, headers: Mapping[str, str]) -> str | None:
    """What a reply's `Deprecation`, `Sunset` and `Link` headers announce, if anything.

    Example:
        >>> notice = retirement_notice("a.example", {"sunset": "Tue, 01 Jun 2027 00:00:00 GMT"})
        >>> notice.split(". ")[1]
        'They stop working on 2027-06-01'
    """
    sunset = headers.get("sunset", "")
    if not sunset and headers.get("deprecation", "false").lower() == "false":
        return None
    notice = f"{host} has deprecated the requests that this version of vipcop-remote sends. "
    day = _day(sunset)
    notice += f"They stop working on {day}. Upgrade before then." if day else "Upgrade soon."
    link = _LINK.search(headers.get("link", ""))
    return f"{notice} See {redacted(link['url'])}" if link else notice


def _day(sunset: str) -> str | None:
    """The standard asks for an HTTP date, and some services send an ISO one."""
    date = parsedate_tz(sunset)
    if date:
        return "{:04}-{:02}-{:02}".format(*date)
    iso_date = _ISO_DATE.match(sunset)
    return iso_date[0] if iso_date else None
