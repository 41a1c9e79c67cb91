import pytest


def test_random_webs_of_views_go_to_disk_and_come_back(notebook):
    notebook.ok("for seed in range(20): round_trip(seed)")


def test_a_tensor_takes_along_every_view_and_its_memory_comes_back(notebook):
    notebook.ok(
        "data = {'a': torch.arange(16 * MIB, dtype=torch.int32).view(-1, 4), 'b': torch.ones(9)}",
        "data['a'][:8]",
        "rows, same, before = [data['a'][4:6]], data['a'], anonymous_mib()",
    )
    assert "64 MiB to disk. Freed 6" in notebook.ok("%nbmem offload data['a']").text
    assert notebook.value("before - anonymous_mib()") >= 60
    assert notebook.value("[place(x) for x in (same, rows[0], same._base, _, data['b'])]") == ["disk"] * 4 + ["host"]
    assert notebook.value("sorted(offloader().moved())") == ["data['a']"]

    notebook.ok("rows[0][0, 0] = -1")
    assert "64 MiB to memory" in notebook.ok("%nbmem restore same").text
    assert notebook.value("[same is data['a'], int(same[4, 0]), place(rows[0])]") == [True, -1, "host"]
    assert notebook.value("[sorted(offloader().moved()), spill_files()]") == [[], []]


@pytest.mark.parametrize("name", ["model", "optimizer"])
def test_training_goes_on_unchanged_on_disk_and_after(notebook, name):
    notebook.ok(
        "model, optimizer = make_trained(); twin = make_trained()",
        "loss = step(model, optimizer); step(*twin); checkpoint = model.state_dict()",
        f"%nbmem offload {name}",
    )
    assert notebook.value("[places(model, optimizer), place(checkpoint['0.weight'])]") == [["disk"], "disk"]
    notebook.ok(
        "step(model, optimizer); step(*twin);", f"%nbmem restore {name}", "step(model, optimizer); step(*twin);"
    )
    assert notebook.value("[places(model, optimizer), same_weights(model, twin[0])]") == [["host"], True]


def test_an_array_is_rebound_in_variables_containers_objects_and_out(notebook):
    notebook.ok(
        """
        import pickle
        class Box: pass
        grid = np.arange(4 * MIB, dtype="f8").reshape(-1, 8)
        box, nested, before = Box(), {"deep": [{"edge": grid[::-2, 1]}]}, anonymous_mib()
        box.grid = grid
        loaded = pickle.loads(pickle.dumps(np.arange(5000), protocol=4))
        grid
        """,
        "%nbmem offload grid loaded",
    )
    assert notebook.value("before - anonymous_mib()") >= 28
    assert notebook.value("[grid is box.grid is _, nested['deep'][0]['edge'].base is grid.base]") == [True, True]
    assert notebook.value("[place(grid), place(loaded), int(loaded[-1])]") == ["disk", "disk", 4999]
    notebook.ok("grid[-1, 1] = -5", "%nbmem restore grid")
    assert notebook.value("[grid.base.flags.owndata, nested['deep'][0]['edge'][0]]") == [True, -5]


def test_tensors_that_were_loaded_or_made_from_a_dropped_array_move(notebook):
    notebook.ok(
        "torch.save(torch.ones(999), 'ones.pt'); both = [torch.load('ones.pt'), torch.from_numpy(np.ones(999))]",
        "%nbmem offload both",
    )
    assert notebook.value("[[place(one), float(one.sum())] for one in both]") == [["disk", 999]] * 2


def test_many_small_objects_share_one_file_that_is_private_and_nameless(notebook):
    notebook.ok("items = [make(100) for make in (torch.ones, np.ones) for _ in range(1000)]", "%nbmem offload items")
    stats = "[[one.st_mode & 0o77, one.st_nlink] for one in map(__import__('os').stat, spill_files())]"
    assert notebook.value(stats) == [[0, 0]]
    notebook.ok("del items")
    assert notebook.value("[spill_files(), sorted(offloader().moved())]") == [[], []]


def test_objects_outlive_an_unload_and_can_be_restored_after_a_reload(notebook):
    notebook.ok("pair = [torch.ones(999), np.ones(999)]", "%nbmem offload pair", "%unload_ext nbmem", "pair[0] += 1")
    notebook.ok("%load_ext nbmem", "%nbmem restore pair")
    assert notebook.value("[[place(one), float(one.sum())] for one in pair]") == [["host", 1998], ["host", 999]]


def test_delete_drops_hidden_references_and_says_what_came_back(notebook):
    notebook.ok("big = np.ones(8 * MIB)\nbig", "def use(values): raise KeyError", "small = alias = np.ones(9)")
    assert notebook.run("use(big)").error
    assert notebook.value("offloader().delete(['big'])").startswith("Deleted `big`. Freed 6")
    assert notebook.value("offloader().delete(['small'])").endswith("The same data is still in `alias`.")
    assert notebook.value("['big' in globals(), len(Out)]") == [False, 0]
