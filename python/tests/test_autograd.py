import asyncio
import gc
import weakref

import pytest
from oracle import agree, randn

import faltung


def test_backward_adds_to_grad(rng):
    def function(_, x, w):
        (x * w).sum().backward()
        (x * x).backward(x.detach())
        first = w.grad.clone()
        w.grad = None
        w.exp().sum().backward()
        return x.grad, first, w.grad

    assert agree(function, randn(rng, 2, 3), randn(rng, 3))


def test_functions_with_their_own_gradient(rng):
    def function(lib, x, w):
        class Scaled(lib.autograd.Function):
            @staticmethod
            def forward(ctx, x, factor, w):
                y, signs = (x * factor).exp() * w, x.sign()
                ctx.save_for_backward(x, None, y)
                ctx.mark_non_differentiable(signs)
                ctx.factor = factor
                return y, "label", signs

            @staticmethod
            def backward(ctx, grad, *_):
                x, _, y = ctx.saved_tensors
                return grad * y * ctx.factor, None, (grad * (x * ctx.factor).exp()).sum(0)

        y, _, signs = Scaled.apply(x, 0.5, w)
        return y, signs, *lib.autograd.grad(y.sum(), [x, w], create_graph=True)

    assert agree(function, randn(rng, 2, 3), randn(rng, 3))


def test_an_exception_in_backward_comes_out_and_the_graph_is_freed():
    class Failing(faltung.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            contexts.append(weakref.ref(ctx))
            ctx.save_for_backward(y := x + 1)
            return y

        @staticmethod
        def backward(ctx, grad):
            raise KeyError("mine")

    contexts = []
    with pytest.raises(KeyError, match="mine"):
        Failing.apply(faltung.ones((), requires_grad=True)).backward()
    Failing.apply(faltung.ones((), requires_grad=True))
    gc.collect()
    assert [context() for context in contexts] == [None, None]


def test_checkpoint_runs_twice_and_changes_no_gradient():
    def gradients(wrap):
        faltung.manual_seed(0)
        x, w, runs = (
            faltung.randn(20, requires_grad=True),
            faltung.randn(20, requires_grad=True),
            [],
        )

        def layer(scale, x, power):
            runs.append(power)
            return {"y": faltung.nn.functional.dropout(x * w * scale) ** power}

        wrap(layer, 3.0, x, power=2)["y"].sum().backward()
        return len(runs), x.grad.tolist(), w.grad.tolist()

    plain = gradients(lambda function, *arguments, **keywords: function(*arguments, **keywords))
    assert gradients(faltung.utils.checkpoint.checkpoint) == (2, *plain[1:])


def test_a_checkpoint_may_take_gradients_but_not_change():
    checkpoint, x, size = (
        faltung.utils.checkpoint.checkpoint,
        faltung.tensor([3.0, 1.0], requires_grad=True),
        2,
    )
    checkpoint(
        lambda x: faltung.autograd.grad((x**3).sum(), x, create_graph=True)[0], x
    ).sum().backward()
    assert x.grad.tolist() == [18, 6]
    y = checkpoint(lambda x: x[:size].sin(), x)
    size = 1
    with pytest.raises(ValueError, match=r"saved \[2\] f32 at first"):
        y.sum().backward()


def test_the_graph_can_be_looked_at():
    x = faltung.ones(2, requires_grad=True)
    y = x.exp() * x
    assert (x.is_leaf, y.is_leaf, y.grad_fn) == (True, False, "mul")
    assert y.to_graphviz().count("->") == 3


def test_spawn():
    async def main():
        return await faltung.spawn(faltung.sum, faltung.ones(3))

    assert asyncio.run(main()).item() == 3
    with faltung.no_grad():
        assert faltung.spawn(faltung.is_grad_enabled).result() is False
    assert isinstance(faltung.spawn(faltung.ones(3).sum, 4).exception(), IndexError)
