"""Everyday jobs in the popular libraries: untouched when there is room, and truly diagnosed when there is not."""

import os
from pathlib import Path

import pytest

from tests.kernel import MIB

# One thread each makes the results repeatable, and the models are downloaded once rather than for each kernel.
ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "TF_ENABLE_ONEDNN_OPTS": "0",
    "TF_NUM_INTRAOP_THREADS": "1",
    "TF_NUM_INTEROP_THREADS": "1",
    "HF_HOME": os.environ.get("HF_HOME", str(Path.home() / ".cache" / "huggingface")),
}


@pytest.fixture
def run_with_room(start_kernel):
    """Runs a job that sets `result`, before and after nbmem is loaded, and returns the kernel."""

    def run(setup, job):
        kernel = start_kernel(env=ENVIRONMENT)
        kernel.ok(setup, job)
        expected = kernel.value("result")
        kernel.ok("del result", "%load_ext nbmem")
        assert "nbmem" not in kernel.ok(job).text
        assert kernel.value("result") == expected
        assert kernel.record("last_incident") is None
        return kernel

    return run


def first_finding(kernel, cell, headroom):
    kernel.limit(headroom)
    return kernel.fail(cell)["findings"][0]


def test_fine_tuning_with_the_hugging_face_trainer(run_with_room):
    setup = """
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments, set_seed

    NAME = "distilbert/distilgpt2"
    ids = AutoTokenizer.from_pretrained(NAME)("The quick brown fox jumps over the lazy dog. " * 7).input_ids[:64]
    rows = [{"input_ids": ids, "labels": ids}] * 12
    QUIET = dict(output_dir="out", save_strategy="no", report_to=[], disable_tqdm=True, use_cpu=True, max_steps=1)
    """
    job = """
    set_seed(0)
    model = AutoModelForCausalLM.from_pretrained(NAME)
    model.transformer.wte.requires_grad_(False)
    trainer = Trainer(model, TrainingArguments(per_device_train_batch_size=1, **QUIET), train_dataset=rows)
    result = [trainer.train().training_loss, model.transformer.ln_f.weight.tolist()]
    del trainer
    """
    kernel = run_with_room(setup, job)

    kernel.ok("""
    settings = TrainingArguments(per_device_train_batch_size=12, optim="sgd", **QUIET)
    trainer = Trainer(model, settings, train_dataset=rows)
    """)
    finding = first_finding(kernel, "trainer.train()", 400)
    assert finding["cause"] == "batch-too-large", finding["summary"]
    assert "per_device_train_batch_size" in finding["culprits"]
    kernel.ok("%nbmem fix --auto")
    assert kernel.value("[trainer.state.global_step, settings.train_batch_size < 12]") == [1, True]


def test_lightning(run_with_room):
    setup = """
    import lightning as L, torch
    from torch.utils.data import DataLoader, TensorDataset

    class Regressor(L.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = torch.nn.Sequential(torch.nn.Linear(4, 4096), torch.nn.GELU(), torch.nn.Linear(4096, 1))

        def training_step(self, batch):
            return torch.nn.functional.mse_loss(self.net(batch[0]), batch[1])

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    points = TensorDataset(torch.randn(8000, 4), torch.randn(8000, 1))
    QUIET = dict(accelerator="cpu", logger=False, enable_checkpointing=False, enable_progress_bar=False)
    """
    job = """
    L.seed_everything(0)
    model = Regressor()
    L.Trainer(max_steps=3, **QUIET).fit(model, DataLoader(points, batch_size=32, shuffle=True))
    result = model.net[2].weight.tolist()
    """
    kernel = run_with_room(setup, job)

    cell = "trainer = L.Trainer(max_epochs=1, **QUIET)\ntrainer.fit(model, DataLoader(points, batch_size=8000))"
    finding = first_finding(kernel, cell, 200)
    assert finding["cause"] == "batch-too-large", finding["summary"]
    assert "8000" in finding["culprits"]
    kernel.ok("%nbmem fix --auto")


def test_keras(run_with_room):
    setup = """
    import keras, numpy as np
    scans, grades = np.random.rand(2000, 32, 32, 1).astype("float32"), np.arange(2000) % 2
    """
    job = """
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Conv2D(64, 3, activation="relu"), keras.layers.GlobalAvgPool2D(), keras.layers.Dense(1)]
    model = keras.Sequential([keras.Input((32, 32, 1)), *layers])
    model.compile("adam", "mse")
    result = model.fit(scans[:32], grades[:32], batch_size=16, verbose=0).history["loss"]
    """
    kernel = run_with_room(setup, job)

    finding = first_finding(kernel, "model.fit(scans, grades, batch_size=2000, verbose=0)", 350)
    assert finding["cause"] == "batch-too-large", finding["summary"]
    assert "2000" in finding["culprits"]


def test_jax(run_with_room):
    setup = """
    import jax, jax.numpy as jnp

    def loss(weights, inputs, targets):
        guesses = inputs @ weights
        return jnp.mean((guesses - targets) ** 2)

    inputs, targets = jax.random.normal(jax.random.key(0), (12000, 4)), jnp.ones(12000)
    """
    job = "result = jax.jit(jax.grad(loss))(jnp.ones(4), inputs, targets).tolist()"
    kernel = run_with_room(setup, job)

    kernel.ok("guesses = inputs @ jnp.ones((4, 1))")
    finding = first_finding(kernel, "error = float(jnp.abs(guesses - targets).mean())", 300)
    assert finding["cause"] == "accidental-broadcast", finding["summary"]
    assert {"guesses", "targets"} <= set(finding["culprits"])


def test_scikit_learn_with_workers(run_with_room):
    setup = """
    from sklearn.datasets import make_classification
    from sklearn.linear_model import RidgeClassifier
    from sklearn.model_selection import cross_val_score
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import PolynomialFeatures, StandardScaler

    X, y = make_classification(12000, 60, random_state=0)
    pipeline = make_pipeline(StandardScaler(), PolynomialFeatures(), RidgeClassifier())
    """
    kernel = run_with_room(setup, "result = cross_val_score(pipeline, X[:200, :9], y[:200], n_jobs=2).tolist()")

    kernel.ok("__import__('time').sleep(1)")  # long enough for the idle workers to be sampled
    in_use = kernel.record("last_profile")
    kernel.ok(f"%config NbMem.host_limit = {in_use['host']['end'] + in_use['workers_peak'] + 300 * MIB}")
    finding = kernel.fail("scores = cross_val_score(pipeline, X, y, n_jobs=2)")["findings"][0]
    assert finding["cause"] == "loader-workers", finding["summary"]
    assert "n_jobs" in " ".join(finding["culprits"])


def test_pandas(run_with_room):
    setup = """
    import numpy as np, pandas as pd
    rng = np.random.default_rng(0)
    sales = pd.DataFrame({"shop": rng.integers(5, size=20000), "day": np.arange(20000) // 5, "sum": rng.random(20000)})
    staff = sales[["shop", "day"]].drop_duplicates().assign(clerks=3)
    sales.to_csv("sales.csv", index=False)
    """
    job = "result = pd.read_csv('sales.csv').merge(staff, on=['shop', 'day']).groupby('shop')['sum'].mean().tolist()"
    kernel = run_with_room(setup, job)

    finding = first_finding(kernel, "report = sales.merge(staff, on='shop')", 200)
    assert finding["cause"] == "join-explosion", finding["summary"]
    assert "shop" in " ".join(finding["culprits"])
