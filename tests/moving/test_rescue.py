TRAIN = """
def train(steps, model=None):
    net = model or nn.Sequential(nn.Linear(64, 128), nn.BatchNorm1d(128), nn.Linear(128, 1))
    adam = torch.optim.Adam(net.parameters())
    for _ in range(steps):
        step(net, adam)
    checks.append(net[0].weight.sum().item())
    hidden = net(torch.ones(8, 64))
    raise MemoryError
checks = []
"""


def test_a_trained_model_and_its_optimizer_come_back_without_overwriting(notebook):
    notebook.ok(TRAIN)
    notebook.fail("train(3)")
    text = notebook.ok("adam = 'mine'").text
    assert "`net` and `adam`" in text and "to disk" in text and "%nbmem restore net" in text
    assert notebook.value("sorted(offloader().moved())") == ["adam", "net"]

    assert "`adam_2`" in notebook.ok("%nbmem restore net").text
    assert notebook.value("[adam, net[0].weight.sum().item() == checks[0]]") == ["mine", True]
    assert notebook.value("[places(net, adam_2), sorted(offloader().moved())]") == [["host"], []]
    notebook.ok("step(net, adam_2);")
    assert notebook.value("int(adam_2.state[net[0].weight]['step'])") == 4


def test_a_variables_model_stays_put_and_its_optimizer_goes_when_it_does(notebook):
    notebook.ok(TRAIN, "models = {'best': make_trained()[0]}")
    notebook.fail("train(2, models['best'])")
    assert "held `adam`," in notebook.ok("pass").text
    assert notebook.value("places(models['best'])") == ["host"]
    notebook.ok("del models; __import__('gc').collect();")
    assert notebook.value("[sorted(offloader().moved()), spill_files()]") == [[], []]


def test_untrained_and_half_built_models_are_not_kept(notebook):
    notebook.ok(
        """
        class Net(nn.Module):
            def __init__(self, fail):
                super().__init__()
                self.first = layer = nn.Linear(64, 64)
                for _ in range(3 * fail):
                    nn.init.normal_(layer.weight)
                if fail:
                    raise MemoryError
        def fresh():
            model = Net(False)
            optimizer = torch.optim.SGD(model.parameters(), 0.1)
            raise MemoryError
        """
    )
    for code in ("Net(True)", "fresh()"):
        notebook.fail(code)
        assert notebook.ok("pass").text == ""


def test_failures_in_a_row_do_not_pile_up_or_push_out_the_best_trained(notebook):
    notebook.ok(
        TRAIN,
        """
        for steps in [20] + [1] * 19:
            try:
                train(steps)
            except MemoryError as error:
                offloader().rescue(error)
        """,
    )
    assert notebook.value("[len(offloader().moved()), len(spill_files())]") == [6, 3]
    notebook.ok("%nbmem restore net")
    assert notebook.value("net[0].weight.sum().item() == checks[0]")
    notebook.ok("offloader().delete(sorted(offloader().moved()));")
    assert notebook.value("spill_files()") == []
