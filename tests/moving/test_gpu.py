import pytest

pytestmark = pytest.mark.gpu


def test_random_webs_of_views_go_to_the_cpu_and_come_back(notebook):
    notebook.ok("for seed in range(40): round_trip(seed, 'cuda:0')")


def test_training_goes_on_unchanged_after_a_round_trip(notebook):
    notebook.ok("model, optimizer = make_trained('cuda'); twin = make_trained('cuda')", "%nbmem offload model")
    assert notebook.value("places(model, optimizer)") == ["host"]
    notebook.ok("%nbmem offload model")
    assert notebook.value("places(model, optimizer)") == ["disk"]
    notebook.ok("%nbmem restore model", "step(model, optimizer); step(*twin);")
    assert notebook.value("[places(model, optimizer), same_weights(model, twin[0])]") == [["cuda:0"], True]


def test_gradients_made_on_the_cpu_follow_their_weights_back(notebook):
    notebook.ok("model, optimizer = make_trained('cuda')", "%nbmem offload optimizer", "step(model, optimizer);")
    notebook.ok("%nbmem restore optimizer", "step(model, optimizer);")
    assert notebook.value("places(model, optimizer)") == ["cuda:0"]


def test_an_interrupt_puts_a_half_moved_model_back(notebook):
    reply = notebook.run(
        """
        from unittest import mock
        from nbmem.offload import transfer
        from nbmem.offload.commands import Offloader
        model, optimizer = make_trained("cuda")
        session = __import__("nbmem")._extension.session
        def interrupt(task, done, total):
            if 2 * done > total:
                raise KeyboardInterrupt
        with mock.patch.object(transfer, "LONG_MOVE", 1):
            Offloader(session.shell, session.probes, interrupt).offload(["model"])
        """
    )
    assert reply.error.startswith("KeyboardInterrupt")
    assert notebook.value("places(model, optimizer)") == ["cuda:0"]


def test_an_idle_tensor_and_its_view_make_way_and_come_back(notebook):
    notebook.ok(
        "torch.cuda.empty_cache(); room = torch.cuda.mem_get_info()[0]",
        "stale = torch.full((room // 100,), 3.0, device='cuda'); head = stale[:8]",
    )
    assert notebook.finding("total = torch.ones(room // 100 * 98, dtype=torch.uint8, device='cuda')[0].item()")[
        "culprits"
    ] == ["stale", "head"]
    notebook.fix()
    assert notebook.value("[total, place(head), float(head[1])]") == [1, "host", 3]
    notebook.ok("%nbmem undo")
    assert notebook.value("[place(stale), place(head)]") == ["cuda:0", "cuda:0"]
