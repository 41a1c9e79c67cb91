"""`string-array` and `needless-copy` inside `Session.run`. TensorFlow gets a kernel of its own."""

import pytest

from tests.notebook import Notebook
from tests.sharing import shared_kernel

GRAPH = """
    import numpy as np, tensorflow.compat.v1 as tf
    tf.disable_eager_execution()
    session = tf.Session(config=tf.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=1))
    images_in, targets_in = tf.placeholder(tf.uint8), tf.placeholder(tf.float32)
    total = tf.reduce_sum(targets_in)
    session.run(total, {targets_in: [1]})
    images = np.ones((4000, 100, 100), dtype=np.uint8)
"""


tensorflow_kernel = shared_kernel("module")


@pytest.fixture
def notebook(tensorflow_kernel):
    notebook = Notebook(tensorflow_kernel, nbmem=True)
    notebook.ok(GRAPH)
    notebook.limit(100)
    return notebook


def test_one_array_fed_to_two_placeholders(notebook):
    found = notebook.finding("feeds = {images_in: images, targets_in: images}\nsession.run(total, feeds)")
    assert found["cause"] == "needless-copy"
    assert "`images` is fed to `targets_in` as well as to `images_in`" in found["summary"]


def test_a_feed_of_another_dtype(notebook):
    found = notebook.finding("session.run(total, {targets_in: images})")
    assert "from uint8 to float32: 153 MiB" in found["summary"]


def test_nested_lists_of_characters(notebook):
    found = notebook.finding("clips = [[list('01' * 4000)] * 100] * 100\nsession.run(total, {targets_in: clips})")
    assert (found["cause"], found["culprits"]) == ("string-array", ["clips"])


def test_nested_lists_of_numbers_are_neither(notebook):
    found = notebook.causes("clips = [[[0.5] * 4000] * 100] * 100\nsession.run(total, {targets_in: clips})")
    assert not {"string-array", "needless-copy"} & set(found)
