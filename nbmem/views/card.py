"""The card that explains a memory failure. Its head, rows and foot also stand alone, to go between buttons."""

from nbmem.records import Advice, Incident
from nbmem.views.bars import parts_bar
from nbmem.views.blocks import command, headline, indented, notes, paragraph, section
from nbmem.views.code import code_line, listing
from nbmem.views.fixes import fix_row
from nbmem.views.holders import holders_table
from nbmem.views.markup import GAP, NOTHING, Piece, block, inline, span, stack, standalone, words
from nbmem.views.profiles import climb
from nbmem.views.timeline import uses

_MOST_HOLDERS = 5


def card_view(incident: Incident, *, commands: bool = True) -> Piece:
    rows = stack(*(fix_row(number, fix) for number, fix in enumerate(incident.fixes, 1)))
    return block("card failed", stack(card_head(incident), GAP, rows, GAP, card_foot(incident, commands=commands)))


def card_head(incident: Incident) -> Piece:
    """What happened, where, and why."""
    first, *further = [finding.summary for finding in incident.findings] or [""]
    return standalone(
        stack(
            headline(incident.headline),
            _where(incident),
            _curve(incident),
            paragraph(first),
            parts_bar(incident.parts, incident.total),
            *map(_advice, _leading_advice(incident)),
            *(paragraph(f"Also: {summary}", "quiet") for summary in further if summary),
            _holders(incident),
        )
    )


def card_foot(incident: Incident, *, commands: bool = True) -> Piece:
    """What the user can do by hand, and the notes. `commands` is for where there is a kernel to type them in."""
    typed = "Or type: `%nbmem fix 1`, or `%nbmem fix 1 --dry-run` to see the change first."
    hint = command(typed) if commands and incident.fixes else NOTHING
    leading = _leading_advice(incident)
    rest = dict.fromkeys(one for finding in incident.findings for one in finding.advice if one not in leading)
    return standalone(block("ruled", stack(*map(_advice, rest), hint, notes(incident.notes))))


def _where(incident: Incident) -> Piece:
    line, location = code_line(incident.line.strip()), incident.location or incident.cell.label
    if not line.text:
        return block("quiet", words(location))
    return block("small", inline(span("quiet", words(f"{location}:")), span("aside", line), between="  "))


def _curve(incident: Incident) -> Piece:
    """How memory climbed, where no refused request says what went wrong."""
    profile = incident.profile
    if incident.kind == "error" or profile is None or not profile.timeline:
        return NOTHING
    place = incident.place if incident.place in uses(profile) else "host"
    return stack(GAP, climb(profile, place))


def _holders(incident: Incident) -> Piece:
    if incident.findings and incident.findings[0].cause != "unknown":
        return NOTHING
    return section("Largest holders", holders_table(incident.holders, _MOST_HOLDERS))


def _leading_advice(incident: Incident) -> tuple[Advice, ...]:
    """Advice that is the only remedy for the likeliest cause, and so comes before the fixes for lesser ones."""
    return next((finding.advice for finding in incident.findings[:1] if not finding.fixes), ())


def _advice(advice: Advice) -> Piece:
    return stack(paragraph(advice.text), indented(listing(advice.code), 4))
