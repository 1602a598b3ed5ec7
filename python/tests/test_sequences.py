"""The sequence operations and the sharded embedding, against stored results of DyNet and Paddle."""

import json
from pathlib import Path

import numpy as np
import pytest

import faltung
import faltung.nn.functional as F

CASES = json.loads(Path(__file__).with_name("stored_results.json").read_text())


@pytest.mark.parametrize("case", CASES, ids=[case["operation"] for case in CASES])
def test_values_and_gradients(case):
    arguments = [faltung.tensor(x) if isinstance(x, list) else x for x in case["arguments"]]
    tensors = [x for x in arguments if isinstance(x, faltung.Tensor)]
    leaves = [x.requires_grad_() for x in tensors if x.dtype.is_floating_point]
    result = getattr(F, case["operation"])(*arguments)
    grads = faltung.autograd.grad(result, leaves, faltung.tensor(case["upstream"]))
    for got, want in zip(
        [result.detach(), *grads], [case["result"], *case["gradients"]], strict=True
    ):
        np.testing.assert_allclose(got.numpy(), np.float32(want), atol=2e-5, strict=True)


def test_ties_and_nan_in_kmax_pool():
    assert F.kmax_pool(faltung.tensor([1, 1, 5]), 2, 0).tolist() == [1, 5]
    np.testing.assert_array_equal(F.kmax_pool(faltung.tensor([7, np.nan, 9, 1]), 2), [np.nan, 9])
    for k in [0, 4]:
        with pytest.raises(ValueError, match="kmax_pool: k"):
            F.kmax_pool(faltung.ones(3), k)


def test_shards_add_up_to_the_whole_lookup():
    table, ids = faltung.randn(10, 3), faltung.tensor([[0, 3, 4], [9, 4, 3]], faltung.int32)
    shards = [F.embedding_shard(ids, table[a:b], a) for a, b in [(0, 4), (4, 4), (4, 10)]]
    assert sum(shards).tolist() == F.embedding(ids, table).tolist()


def test_a_half_precision_table_adds_its_gradients_in_single():
    table = faltung.zeros(1, 1, dtype=faltung.float16, requires_grad=True)
    F.embedding_shard(faltung.full([4096], 5), table, 5).sum().backward()
    assert table.grad.tolist() == [[4096]]
