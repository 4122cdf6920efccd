"""How much a file may claim or expand to. Readers check before they allocate."""

from swarmfield.errors import InputError

MOST_ROWS = 200_000_000
MOST_BYTES = 20_000_000_000
MOST_EXPANSION = 200  # tracks compress 2 to 20 times
SMALL_BYTES = 500_000_000  # up to here any expansion is allowed, as for an array that is mostly NaN


def require_rows(source: object, rows: int) -> None:
    if rows > MOST_ROWS:
        raise InputError(
            f"{source} claims {rows:,} rows, and the limit is {MOST_ROWS:,}. If it is not "
            "damaged, split it into shorter recordings."
        )


def require_bytes(source: object, expanded: int, stored: int, text: bool = False) -> None:
    """Less `text` is let through, since it grows again as it is parsed."""
    if expanded > MOST_BYTES:
        raise InputError(
            f"{source} expands to {expanded / 1e9:,.1f} GB or more, and the limit is "
            f"{MOST_BYTES / 1e9:g} GB. If it is not damaged, split it into shorter recordings."
        )
    if expanded > max(SMALL_BYTES // (10 if text else 1), MOST_EXPANSION * stored):
        raise InputError(
            f"{source} expands from {stored:,} bytes to {expanded:,} or more, and the limit is "
            f"{MOST_EXPANSION} times. If it is not damaged, save it without compression."
        )
