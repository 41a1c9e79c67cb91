"""Cells ranked by their peaks and by what they kept."""

from collections.abc import Callable, Sequence
from operator import attrgetter

from nbmem.records import History, Leak, Profile
from nbmem.units import MIB, plural
from nbmem.views import colours
from nbmem.views.bars import metered
from nbmem.views.blocks import Column, mark, notes, paragraph, remark, section, table
from nbmem.views.code import code_line
from nbmem.views.markup import NOTHING, Piece, inline, stack, words
from nbmem.views.timeline import Use, uses
from nbmem.views.wording import first_line, format_change, format_estimate, format_peak, format_seconds, place_title

_MOST_BY_PEAK = 10
_MOST_BY_KEPT = 5
_MOST_LEAKS = 5
_peak, _kept = attrgetter("peak"), attrgetter("kept")


def history_view(history: History) -> Piece:
    if not history.profiles:
        return remark("No cell has been profiled yet.")
    by_peak = _ranked(history.profiles, _peak)[:_MOST_BY_PEAK]
    keeping = [profile for profile in history if any(use.kept >= MIB for use in uses(profile).values())]
    by_kept = _ranked(keeping, _kept)[:_MOST_BY_KEPT]
    leaks = sorted(history.leaks, key=lambda leak: leak.bytes_per_run, reverse=True)
    counts = f"{plural(len(history), 'run')} on record"
    if history.dropped:
        counts += f"; {plural(history.dropped, 'older one')} no longer kept"
    if leaks[_MOST_LEAKS:]:
        counts += f"; {plural(len(leaks) - _MOST_LEAKS, 'smaller leak')} not shown"
    return stack(
        *map(_leak, leaks[:_MOST_LEAKS]),
        section("Highest peaks", _table(by_peak, leaks, _peak, lambda use: format_peak(use.peak, use.exact))),
        section("Kept the most", _table(by_kept, leaks, _kept, lambda use: format_change(use.kept))),
        notes([counts + "."]),
    )


def _ranked(profiles: Sequence[Profile], figure: Callable[[Use], int]) -> list[Profile]:
    """Each cell's largest run, by the sum over places. Of equals the earlier leads: the later only inherited."""
    largest: dict[str, Profile] = {}
    for profile in sorted(profiles, key=lambda profile: -sum(map(figure, uses(profile).values()))):
        largest.setdefault(profile.cell.source, profile)
    return list(largest.values())


def _leak(leak: Leak) -> Piece:
    where = "the host" if leak.place == "host" else leak.place
    return paragraph(
        f"Possible leak: {leak.cell.label} keeps {format_estimate(leak.bytes_per_run)} more on {where} "
        f"each time it runs ({plural(leak.runs, 'run')}).",
        "warning",
    )


def _table(
    profiles: Sequence[Profile], leaks: Sequence[Leak], figure: Callable[[Use], int], say: Callable[[Use], str]
) -> Piece:
    largest: dict[str, int] = {}
    for profile in profiles:
        for place, use in uses(profile).items():
            largest[place] = max(largest.get(place, 0), figure(use))

    def cell(use: Use | None, place: str) -> Piece:
        return metered(say(use), figure(use), largest[place], colours.of_place(place)) if use else NOTHING

    places = [Column(place_title(place), "metered") for place in largest]
    rows = [
        [
            words(profile.cell.label),
            *(cell(uses(profile).get(place), place) for place in largest),
            words(format_seconds(profile.seconds)),
            _source(profile, leaks),
        ]
        for profile in profiles
    ]
    return table([Column("Cell", "figure"), *places, Column("Time", "figure"), Column("Source")], rows)


def _source(profile: Profile, leaks: Sequence[Leak]) -> Piece:
    marks = [mark("failed", "danger")] if profile.failed else []
    if any(leak.cell.source == profile.cell.source for leak in leaks):
        marks.append(mark("leak", "caution"))
    return inline(code_line(first_line(profile.cell), 60), *marks, between="  ")
