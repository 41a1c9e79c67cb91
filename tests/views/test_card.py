from dataclasses import replace

import pytest

from nbmem.records import EFFECTS, Advice, Cell, Edit, Finding, Fix, Splice
from nbmem.units import GIB, MIB
from nbmem.views import colours
from tests.views import samples
from tests.views.reading import omits, page, shows, text, unfolded
from tests.views.samples import DEATH, INCIDENT, OUTCOME, STOPPED, UNKNOWN


def test_card_says_what_where_why_and_what_to_do():
    assert shows(
        INCIDENT,
        INCIDENT.headline,
        "In[4], line 6, in validate: logits.append(model(x.cuda()).cpu())",
        "validate() runs with gradients on",
        "activations 14.1 GiB",
        "Also: baseline holds",
        *("1", "Run validate()", "frees about 14.0 GiB", "same results", "Resume In[4] at line 9"),
        *("2", "Keep only detached", "slower than fix 1"),
        *("3", "Delete baseline", "discards data"),
        "released when the next cell starts",
        *("Type %nbmem fix 1", "%nbmem fix 1 --dry-run"),
    )
    assert omits(INCIDENT, "Largest holders")
    assert len(page(INCIDENT).named("details")) == 4
    assert not page(INCIDENT).named("img")


def test_two_causes_and_three_fixes_are_shown_and_all_else_is_in_one_fold():
    seen, whole = unfolded(STOPPED), page(STOPPED).text
    assert all(phrase in seen for phrase in ("runs with gradients on", "Also: baseline holds", "Delete baseline"))
    for phrase in ("4Empty the cache", "%nbmem fix 4", "cache holds", "Score fewer rows", "to a peak of", "%debug"):
        assert phrase in whole and phrase not in seen
    assert whole.count("More: ") == 1 and "More: fixes, causes, advice, timeline, notes" in whole
    assert omits(replace(INCIDENT, notes=()), "More")


def test_plain_text_keeps_further_fixes_and_notes_but_not_advice_beside_a_fix():
    assert shows(STOPPED, "3", "Delete baseline", "4", "Empty the cache", "cache holds", "%debug", "%nbmem fix 1")
    assert "Score fewer rows" not in text(STOPPED)


def test_a_cause_without_a_fix_shows_two_pieces_of_advice():
    advice = tuple(Advice(f"Try {way}.") for way in ("this", "that", "a third way"))
    incident = replace(INCIDENT, findings=(Finding("x", "Why.", advice=advice),))
    assert shows(incident, "Try this.", "Try that.", "Try a third way.")
    assert "Try that." in unfolded(incident) and "third" not in unfolded(incident)


@pytest.mark.parametrize("findings", [INCIDENT.findings, UNKNOWN.findings])
def test_running_without_the_guard_is_one_line_with_no_number(findings):
    incident = replace(STOPPED, findings=findings)
    line = "Run again without the guard: %nbmem fix --unguarded. The kernel may be killed."
    assert text(incident).splitlines()[-1] == line and line in unfolded(incident)
    assert len(page(incident).of_class("ordinal")) == len(incident.fixes)
    assert omits(incident, f"fix {len(incident.fixes) + 1}")


def test_what_a_fix_needs_is_said_in_place_of_what_it_frees():
    incident = replace(INCIDENT, findings=(Finding("x", "Why.", fixes=(replace(samples.NO_GRAD, needs=6 * GIB),)),))
    assert shows(incident, "needs about 6.0 GiB") and omits(incident, "frees")


def test_advice_has_code_and_no_number_or_command():
    assert shows(DEATH, "Read only the columns", "pd.read_parquet(path, columns=['user', 'city'])")
    assert not page(DEATH).of_class("ordinal")
    assert omits(DEATH, "%nbmem fix")


def test_advice_for_the_likeliest_cause_precedes_fixes_for_lesser_ones():
    lesser = replace(INCIDENT.findings[1], advice=(Advice("Use a larger card."),))
    incident = replace(INCIDENT, findings=(*DEATH.findings, lesser))
    assert shows(incident, "Read only the columns", "Delete baseline", "%nbmem fix 1")
    assert "Use a larger card." in page(incident).text
    assert text(incident).count("Read only the columns") == 1


@pytest.mark.parametrize("findings", [UNKNOWN.findings, ()])
def test_largest_holders_stand_in_for_a_cause(findings):
    assert shows(replace(UNKNOWN, findings=findings), "Largest holders", "1.8 GiB", "features", "hidden: output cache")


@pytest.mark.parametrize("kind", ["kernel-death", "stopped"])
def test_a_cell_cut_short_shows_its_curve(kind):
    incident = replace(DEATH, kind=kind)
    assert shows(incident, "from 307 MiB to a peak of at least 12.4 GiB in 95 s")
    assert "▁▂" in text(incident) and "▇█" in text(incident)
    assert "12.4 GiB" in page(incident).named("img")[0]["alt"]
    assert shows(replace(incident, profile=None), incident.headline)


def test_temporaries_have_a_colour_of_their_own_and_colours_never_run_out():
    usual = ["weights", "gradients", "optimizer state", "activations", "other tensors", "cache", "CUDA context"]
    *others, own, _ = colours.of_parts([*usual, "other processes", "temporaries", "cupy"])
    assert own not in others
    assert colours.of_parts(["arrays", "temporaries"])[1] == own


def test_each_effect_has_its_own_words():
    assert len({text(Fix("Do it", effect)) for effect in EFFECTS}) == len(EFFECTS)


def test_a_fix_of_unknown_size_promises_none():
    assert omits(replace(INCIDENT, findings=(Finding("x", "Why.", fixes=(Fix("Do it", "same-results"),)),)), "frees")


def test_preview_has_the_steps_and_the_diff():
    assert shows(
        samples.DETACH,
        *("same results", "slower than fix 1", "Define validate again", "Change to In[4]"),
        "6 - logits.append(model(x.cuda()).cpu())",
        "6 + logits.append(model(x.cuda()).detach().cpu())",
    )
    assert [len(page(samples.DETACH).of_class(name)) for name in ("removed", "added")] == [1, 1]
    assert omits(samples.DETACH, "def validate") and omits(samples.DETACH, "lasts for this kernel")


def test_preview_of_a_live_fix_says_how_long_it_lasts():
    assert shows(samples.DELETE, "lasts for this kernel", "Run All", "del baseline")


def test_diff_reads_windows_line_ends_and_is_bounded():
    cell = Cell("a = 1\r\nb = 2\r\n", 2)
    assert text(Fix("", "same-results", edits=(samples.edit(cell, "2", "3"),))).endswith("2 - b = 2\n2 + b = 3")
    huge = Fix("", "same-results", edits=(Edit(cell, (Splice(0, 0, "x = 0\n" * 5000),)),))
    assert shows(huge, "4,802 more lines")


@pytest.mark.parametrize(
    ("before", "requested", "after", "said"),
    [
        (15 * GIB, 392 * MIB, 2 * GIB, "Finished. GPU peak 15.0 GiB → 2.0 GiB."),
        (15 * GIB, None, 2 * GIB, "Finished. GPU peak 15.0 GiB → 2.0 GiB."),
        (GIB, 30 * GIB, 2 * GIB, "about 31.0 GiB wanted → 2.0 GiB.\nThe failed run reached only 1.0 GiB, because"),
        (GIB, GIB, 3 * GIB, "Finished. GPU peak 3.0 GiB.\nThe failed run reached only 1.0 GiB, because"),
        (GIB, None, 2 * GIB, "GPU peak 2.0 GiB.\nThe failed run ended at 1.0 GiB; how much more it wanted is unknown"),
        (None, None, 2 * GIB, "Finished. GPU peak 2.0 GiB."),
        (GIB, GIB, None, "Finished. GPU peak unknown."),
    ],
)
def test_outcome_never_makes_a_refused_run_look_the_leaner(before, requested, after, said):
    assert said in text(replace(OUTCOME, peak_before=before, requested=requested, peak_after=after))


def test_outcome_of_a_live_fix_with_a_sampled_peak():
    assert shows(samples.REFUSED, "Host peak", "at least 1.2 GiB", "discards data", "this kernel", "%nbmem undo")


def test_outcome_admits_failure():
    assert shows(samples.UNHELPFUL, "did not help", "15.7 GiB → 15.6 GiB", "%nbmem undo")
    assert omits(samples.UNHELPFUL, "Finished")


def test_source_to_keep_is_offered_whole_unless_it_is_in_place():
    cell = Cell(f"if ok:\n\tsize = 512  # {'x' * 3000}\n\n\n\nnote = '''a <b>\n  \n'''", 3)
    edit = samples.edit(cell, "512", "64")
    outcome = replace(OUTCOME, edits=(edit,))
    assert edit.source in text(outcome) and edit.source in page(outcome).text
    assert omits(replace(outcome, in_place=True), "size = 64")
