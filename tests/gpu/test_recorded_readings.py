"""Profiles and the account of a GPU whose allocator and driver are played from a recording."""

GIB = 2**30
SPIKE = "gpu.cards[0].allocate({0} * 2**30)\ngpu.cards[0].allocate(-{0} * 2**30)"
ACCOUNT = "__import__('nbmem')._extension.session.commands.account().to_dict()['devices']"


def device(notebook):
    [use] = notebook.record("last_profile")["devices"]
    return use


def test_a_gpu_that_is_not_in_use_is_absent_from_the_profile(replay):
    notebook = replay()
    notebook.ok("x = 1")
    assert notebook.record("last_profile")["devices"] == []


def test_a_peak_above_the_users_counter_is_exact(replay):
    notebook = replay()
    notebook.ok(SPIKE.format(8))
    assert [device(notebook)[key] for key in ("name", "start", "end", "peak", "exact")] == [
        "cuda:0",
        0,
        0,
        8 * GIB,
        True,
    ]
    notebook.ok(SPIKE.format(9))
    assert (device(notebook)["peak"], device(notebook)["exact"]) == (9 * GIB, True)


def test_a_lower_peak_is_a_lower_bound_and_the_users_counter_is_left_alone(replay):
    notebook = replay()
    notebook.ok(SPIKE.format(8), SPIKE.format(2))
    assert not device(notebook)["exact"]
    assert notebook.value("gpu.cards[0].peak") == 8 * GIB
    assert "at least" in notebook.ok("__import__('nbmem').history()[-1]").text


def test_memprofile_is_exact_and_finds_the_line(replay):
    notebook = replay()
    notebook.ok(SPIKE.format(8), "%%memprofile\nx = 1\n" + SPIKE.format(2))
    assert (device(notebook)["peak"], device(notebook)["exact"]) == (2 * GIB, True)
    lines = notebook.record("last_profile")["lines"]
    assert [(line["line"], line["device_rise"], line["device_kept"]) for line in lines] == [
        (2, 0, 0),
        (3, 2 * GIB, 2 * GIB),
        (4, 0, -2 * GIB),
    ]


def test_cards_are_matched_by_uuid_and_their_parts_add_up_to_the_drivers_figure(replay):
    first, second = replay("fragmentation", 1).value(ACCOUNT)
    parts = {part["label"]: part["bytes"] for part in first["parts"]}
    assert sum(parts.values()) == first["used"] == 84479967232
    assert parts["cache"] == 3758096384 - 1468006400
    assert parts["CUDA context"] == 4397727744 - 3758096384
    assert (second["name"], second["used"]) == ("cuda:1", 0)


def test_a_driver_that_fails_midway_leaves_torchs_figures(replay):
    notebook = replay("own_tensors_fill_card")
    assert notebook.ok("gpu.nvml_fails = True").text == ""
    assert device(notebook)["end"] == 83753462784
    assert "78.0 GiB" in notebook.ok("%nbmem").text
