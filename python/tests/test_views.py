"""Writes in place reach what they would in PyTorch."""

import random
import threading

import numpy as np
import pytest
import torch

import faltung
import faltung.nn.functional as F


def random_view(pick, shape):
    """A function that gives a view, or in PyTorch maybe a copy."""
    dim = pick.randrange(len(shape)) if shape else None
    choices = [lambda x: x.unsqueeze(0), lambda x: x.reshape(-1), lambda x: x.contiguous()]
    choices += [lambda x: x.squeeze(), lambda x: x * 2, lambda x: x.clone(), lambda x: x.double()]
    if dim is not None:
        index, step, order = pick.randrange(shape[dim]), pick.randint(1, 2), [*range(len(shape))]
        pick.shuffle(order)
        choices += 2 * [
            lambda x: x[(slice(None),) * dim + (slice(index, None, step),)],
            lambda x: x.select(dim, index),
            lambda x: x.permute(order),
            lambda x: x.flatten(dim),
            lambda x: x.unsqueeze(0) if x.ndim < 2 else x.diagonal(0, -1, 0),
            lambda x: x.narrow(dim, 0, index + 1),
        ]
    return pick.choice(choices)


def random_write(pick, shape):
    """A function of a target and of a tensor of its shape. None of them saves a tensor."""
    index = [pick.randrange(-shape[0], 0)] if shape else ...
    return pick.choice(
        [
            lambda x, other: x.add_(other),
            lambda x, other: x.copy_(other),
            lambda x, other: x.mul_(3),
            lambda x, other: x.zero_(),
            lambda x, other: x.neg_(),
            lambda x, other: x.__setitem__(index, other[index]),
            lambda x, other: x.__setitem__(other > 0, 5.0),
        ]
    )


def run(lib, seed):
    pick, rng = random.Random(seed), np.random.default_rng(seed)
    leaves = [
        lib.tensor(rng.normal(size=own), requires_grad=True) for own in [(2, 3, 4, 3), (4, 3, 2, 2)]
    ]
    array = rng.normal(size=(3, 4))
    # faltung keeps the result of a convolution channels-last, and PyTorch does not.
    pool = [lib.nn.functional.conv2d(*leaves), leaves[0] * 2, lib.from_numpy(array[::2].T)]
    for _ in range(25):
        x = pick.choice(pool)
        if pick.random() < 0.55:
            pool.append(random_view(pick, x.shape)(x))
        elif pick.random() < 0.9:
            source = pick.choice(pool).flatten()
            other = (source[lib.arange(x.numel()) % len(source)] * 1).reshape(x.shape)
            # Reading this makes PyTorch notice that the base of an older view has become tracked.
            assert (x.grad_fn is not None) == x.requires_grad
            random_write(pick, x.shape)(x, other)
        else:
            x.detach().add_(1)
    loss = sum((x * lib.tensor(rng.normal(size=tuple(x.shape)))).sum() for x in pool)
    (loss + leaves[1].sum()).backward()
    facts = [(x.requires_grad, x.is_contiguous()) for x in pool]
    return facts, [array, *(x.detach().numpy() for x in [*pool, *(own.grad for own in leaves)])]


@pytest.mark.parametrize("seeds", [range(start, start + 100) for start in range(0, 500, 100)])
def test_random_programs_of_views_and_writes(seeds):
    for seed in seeds:
        (our_facts, ours), (their_facts, theirs) = run(faltung, seed), run(torch, seed)
        assert our_facts == their_facts, seed
        for got, want in zip(ours, theirs, strict=True):
            np.testing.assert_allclose(got, want, 1e-9, 1e-9, err_msg=f"seed {seed}", strict=True)


def test_a_flattened_convolution_is_a_view():
    y = F.conv2d(faltung.ones(1, 2, 4, 4), faltung.ones(16, 2, 3, 3))
    y.flatten().zero_()
    assert not y.any()


def test_operators_in_place_keep_the_object():
    a = b = faltung.tensor([5, 6, 7])
    a %= 4
    a <<= 1
    assert b.tolist() == [2, 4, 6]


def test_no_write_of_two_threads_is_lost():
    x = faltung.zeros(64, 4096)

    def write(first):
        for row in range(first, 64, 2):
            x[row] = 1.0

    threads = [threading.Thread(target=write, args=[first]) for first in range(2)]
    for method in ("start", "join"):
        for thread in threads:
            getattr(thread, method)()
    assert x.all()


def test_views_follow_gradients_and_optimizers():
    w = faltung.ones(2, 2, requires_grad=True)
    w.sum().backward()
    grad, row, array = w.grad.view(-1), w[0], w.detach().numpy()
    w.sum().backward()
    faltung.optim.SGD([w], lr=1).step()
    assert (grad.tolist(), row.tolist(), array[1].tolist()) == ([2] * 4, [-1, -1], [-1, -1])


def test_parameters_that_are_views_of_one_tensor_are_stepped_there():
    flat = faltung.zeros(4)
    parts = [faltung.nn.Parameter(own) for own in flat.chunk(2)]
    (parts[0] + 2 * parts[1]).sum().backward()
    faltung.optim.SGD(parts, lr=1).step()
    assert flat.tolist() == [-1, -1, -2, -2]


def test_a_write_allocates_no_copy_of_its_base():
    table = faltung.zeros(5000, 32)
    table[0] = 1
    address = lambda: table.numpy().ctypes.data  # noqa: E731
    before, view = address(), table[7]
    table[[3, 7]] = faltung.ones(2, 32)
    table[5] += table[3]
    table[:, 1].fill_(4)
    assert address() == before and view[:2].tolist() == [1, 4] and table[5, 0] == 1


def test_a_gradient_keeps_the_values_that_it_saved():
    x, w = faltung.ones(2), faltung.ones(2, requires_grad=True)
    y, array = (x * w).sum(), x.numpy()
    x[0] = 9
    y.backward()
    assert w.grad.tolist() == [1, 1] and x.tolist() == [9, 1]
    x[1] = 8
    assert array.tolist() == [9, 8]


def test_a_view_of_a_leaf_changes_only_without_gradients():
    w = faltung.ones(2, requires_grad=True)
    with pytest.raises(ValueError, match="only under no_grad"):
        w[0] = 3
    with faltung.no_grad():
        w[0] = 3
    w.data[1] = 4
    assert w.is_leaf and w.requires_grad and w.tolist() == [3, 4]


def test_read_only_and_expanded_memory_is_never_written():
    array = np.ones(3)
    array.flags.writeable = False
    base = faltung.ones(1)
    x, spread = faltung.from_numpy(array), base.expand(3)
    x[1:].zero_()
    spread += faltung.arange(3)
    assert (x.tolist(), spread.tolist(), array.sum(), base.item()) == ([1, 0, 0], [1, 2, 3], 3, 1)


def test_a_leaf_outlasts_being_frozen_for_a_while():
    kept, frozen = (faltung.ones(1, requires_grad=True) for _ in range(2))
    kept.register_hook(lambda grad: grad * 5)
    loss = (kept + frozen).sum()
    kept.requires_grad = frozen.requires_grad = False
    kept.requires_grad = True
    loss.backward()
    assert kept.grad == 5 and frozen.grad is None


def test_a_view_keeps_its_place_in_the_graph_through_an_unrecorded_write():
    view = (faltung.ones(2, requires_grad=True) * 2)[0]
    loss = view * 3
    view.data.zero_()
    assert view == 0 and faltung.autograd.grad(loss, view) == (3,)
