"""An audit in words."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from swarmfield.data.audit import Audit, Lengths, Place

_SHOWN = 3


def audit_lines(audit: "Audit") -> dict[str, object]:
    def events(name: str) -> str:
        count, shown = getattr(audit, name), audit.places[name][:_SHOWN]
        listed = "; ".join([*map(_place, shown), *["..."] * (count > len(shown))])
        return f"{count:,} ({listed})" if count else "0"

    fewest, most = audit.group_size
    velocities = "given" if audit.velocities_usable else "given, but a fit would not use them"
    kinds = [f"{name} ({count:,} rows)" for name, count in list(audit.kinds.items())[:10]]
    return {
        "read as": "; ".join(dict.fromkeys(map(str, audit.sources))) or "made in memory",
        "observations": f"{audit.observations:,}",
        "individuals": f"{audit.individuals:,}",
        "trials": f"{audit.trials:,}",
        "frames": f"{audit.frames:,}",
        "dimensions": audit.dimensions,
        "space": audit.space,
        "kinds": ", ".join(kinds + ["..."] * (len(audit.kinds) > len(kinds))) or "not given",
        "particles a frame": f"{fewest:,}" + (f" to {most:,}" if most > fewest else ""),
        "  from start to end": " ".join(f"{round(n, 1):g}" for n in audit.group_size_over_time),
        "frame interval": "none" if audit.frame_interval is None else f"{audit.frame_interval:.6g}",
        "time unit": audit.time_unit or "not stated",
        "length unit": audit.length_unit or "not stated",
        "velocities": velocities if audit.measured_velocities else "not given",
        "motion": {True: "smooth", False: "noisy", None: "cannot be told"}[audit.smooth],
        "position noise": _noise(audit),
        "tracks": _lengths(audit.track_lengths),
        "missing positions": f"{audit.missing:,}",
        "rows without an id": f"{audit.without_id:,}",
        "exact repeats dropped": f"{audit.repeated:,}",
        "duplicates cut": f"{audit.duplicates:,}",
        "outside the walls": events("outside"),
        "tracks cut at gaps": events("gaps"),
        "tracks cut at jumps": events("jumps"),
        "  suspected swaps": events("swaps"),
        "tracks cut at bounces": events("bounces"),
        "segments to fit": _lengths(audit.segment_lengths),
        "rows only neighbours": f"{audit.isolated:,}",
    }


def _place(place: "Place") -> str:
    words = [] if place.trial is None else [f"trial {place.trial}"]
    words += [] if place.time is None else [f"time {place.time:.10g}"]
    words += [" and ".join(f"id {each}" for each in place.ids) or "no id"]
    return ", ".join(words)


def _lengths(lengths: "Lengths | None") -> str:
    if lengths is None:
        return "none"
    span = f"{lengths.shortest:,} to {lengths.longest:,} frames"
    return f"{lengths.count:,}, of {span} (median {lengths.median:,.10g})"


def _noise(audit: "Audit") -> str:
    if audit.position_noise is None or audit.position_noise_order_1 is None:
        return "cannot be told"
    unit = f" {audit.length_unit}" if audit.length_unit else ""
    return f"{audit.position_noise:.2g}{unit} (at order 1: {audit.position_noise_order_1:.2g})"
