"""Turns a node of Dynamo's graph into calls of faltung's functions, which have PyTorch's meaning."""

import functools
import inspect
import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, fx
from torch.nn import functional as F

import faltung

from .._convolution import convolution
from . import facts
from .facts import value

_NATIVE = faltung._native._modules["nn.functional"]
_RANKED = (
    "conv{}d conv_transpose{}d max_pool{}d avg_pool{}d adaptive_avg_pool{}d adaptive_max_pool{}d"
)
_FUNCTIONAL = [name.format(rank) for name in _RANKED.split() for rank in (1, 2, 3)] + (
    "batch_norm elu gelu glu grid_sample group_norm hardsigmoid hardswish instance_norm interpolate "
    "layer_norm leaky_relu linear log_softmax mish normalize pad pixel_shuffle prelu relu relu6 "
    "scaled_dot_product_attention sigmoid silu softmax softplus tanh"
).split()
# These give a view, or may.
VIEWS = (
    "chunk detach expand flatten narrow permute reshape select split squeeze t transpose unbind "
    "unsqueeze"
).split()
_FUNCTIONS_AND_METHODS = (
    VIEWS
    + (
        "abs add amax amin cat clamp cos cumsum div einsum erf exp flip log log1p log_softmax logsumexp "
        "masked_fill matmul maximum mean minimum mul neg norm pow reciprocal relu repeat roll rsqrt "
        "sigmoid sin softmax sqrt square stack std sub sum tanh var"
    ).split()
)
_SYNONYMS = {"bmm": "matmul", "mm": "matmul", "view": "reshape", "clip": "clamp", "concat": "cat"}
_OPERATORS = {"truediv": "div", **{name: name for name in "add sub mul neg pow matmul".split()}}
_PRODUCTS = ("conv", "linear", "matmul", "einsum")
# faltung stores all of an attention's scores, where PyTorch's kernel keeps a block of them in cache.
_MAX_SCORES = 256 * 256


class Refusal(Exception):
    """Why a node must run in PyTorch."""


@dataclass
class Call:
    """A call of a function of faltung. An argument is a literal, a node, a call, or a list of those."""

    function: Any
    arguments: dict[str, Any]
    # The rank of the result, if this is not the last call of its node.
    rank: int | None = None

    @property
    def name(self) -> str:
        return str(self.function.__name__)


@dataclass
class Item:
    """One of a node's several results."""

    node: fx.Node
    index: int


@dataclass
class Lowering:
    # A node stands for its own value, unchanged.
    result: Call | Item | fx.Node
    is_in_place: bool = False
    is_product: bool = False
    # The running statistics that it changes.
    updates: list[fx.Node] = field(default_factory=list)


_signature = functools.cache(inspect.signature)


def _call(function: Any, *args: Any, **kwargs: Any) -> Call:
    try:
        bound = _signature(function).bind(*args, **kwargs)
    except TypeError as error:
        raise Refusal(f"faltung's {function.__name__} does not take its arguments") from error
    bound.apply_defaults()
    for name, parameter in bound.signature.parameters.items():
        own = bound.arguments[name]
        if parameter.kind is parameter.VAR_POSITIONAL and len(own) == 1:
            bound.arguments[name] = own[0]
    return Call(function, dict(bound.arguments))


def _step(call: Call, rank: int) -> Call:
    call.rank = rank
    return call


def _unchanged(node: fx.Node, input: fx.Node, *_: Any, **__: Any) -> fx.Node:
    """A copy or a conversion. Parts have no memory order of their own, and never write to a value."""
    if value(input).dtype != value(node).dtype:
        raise Refusal("it changes the dtype")
    return input


def _getitem(node: fx.Node, input: fx.Node, index: Any) -> Call | Item | fx.Node:
    if isinstance(value(input), tuple | list) and isinstance(index, int):
        return Item(input, index)
    items = list(index) if isinstance(index, tuple) else [index]
    if not isinstance(value(input), Tensor) or items.count(...) > 1:
        raise Refusal("faltung has no lowering for this index")
    result: Any = input
    dim, rank = 0, value(input).ndim
    for place, item in enumerate(items):
        if item is ...:
            dim = rank - sum(later is not None for later in items[place + 1 :])
        elif item is None:
            rank, dim = rank + 1, dim + 1
            result = _step(_call(faltung.unsqueeze, result, dim - 1), rank)
        elif isinstance(item, slice):
            if item != slice(None):
                bounds = item.start, item.stop, item.step or 1
                result = _step(_call(faltung.slice, result, dim, *bounds), rank)
            dim += 1
        elif type(value(item)) in (int, torch.SymInt):
            rank -= 1
            result = _step(_call(faltung.select, result, dim, item), rank)
        else:
            raise Refusal("faltung has no lowering for this index")
    return result  # type: ignore[no-any-return]


def _hardtanh(
    node: fx.Node, input: Any, min_val: Any = -1, max_val: Any = 1, inplace: Any = False
) -> Call:
    if (min_val, max_val) != (0, 6):
        raise Refusal("faltung has it only as ReLU6")
    return _call(faltung.nn.functional.relu6, input, inplace)


def _addmm(node: fx.Node, input: Any, mat1: Any, mat2: Any) -> Call:
    return _call(faltung.add, _step(_call(faltung.matmul, mat1, mat2), 2), input)


def _addcmul(node: fx.Node, input: Any, tensor1: Any, tensor2: Any) -> Call:
    if any(value(factor).dtype != value(node).dtype for factor in (tensor1, tensor2)):
        raise Refusal("its operands differ in dtype")
    rank = max(value(tensor1).ndim, value(tensor2).ndim)
    return _call(faltung.add, input, _step(_call(faltung.mul, tensor1, tensor2), rank))


def _accelerated(node: fx.Node, *args: Any) -> Call:
    """A convolution of a model that has been through `accelerate`."""
    *tensors, stride, padding, dilation, transposed, output_padding, groups = args
    kind = "conv_transpose" if transposed else "conv"
    function = getattr(faltung.nn.functional, f"{kind}{len(stride)}d")
    extra = {"output_padding": output_padding} if transposed else {}
    return _call(function, *tensors, stride, padding, groups=groups, dilation=dilation, **extra)


def _table() -> dict[Any, Any]:
    """faltung's function, or one of the functions above, by a node's target."""
    table: dict[Any, Any] = {operator.getitem: _getitem, F.hardtanh: _hardtanh}
    table |= {convolution: _accelerated, torch._C._nn.pad: faltung.nn.functional.pad}
    names = {**{name: name for name in _FUNCTIONS_AND_METHODS}, **_SYNONYMS}
    by_name = {name: getattr(faltung._native, own, None) for name, own in names.items()}
    by_name |= {"expand": faltung.Tensor.expand, "repeat": faltung.Tensor.repeat}
    by_name |= {"addmm": _addmm, "addcmul": _addcmul}
    by_name |= dict.fromkeys("clone contiguous double float to type_as".split(), _unchanged)
    for name, function in by_name.items():
        table[name] = function
        if inspect.isroutine(getattr(torch, name, None)):
            table[getattr(torch, name)] = function
    table |= {getattr(F, name): _NATIVE[name] for name in _FUNCTIONAL}
    return table | {getattr(operator, name): table[own] for name, own in _OPERATORS.items()}


_TABLE = _table()
_IN_PLACE: dict[Any, Any] = {
    **facts.IN_PLACE_OPERATORS,
    **{f"{name}_": name for name in "add clamp div masked_fill mul relu sigmoid sub tanh".split()},
    torch.relu_: torch.relu,
}


def is_known(node: fx.Node) -> bool:
    """Whether the node calls a function that has a lowering, for suitable arguments."""
    return node.op in ("call_function", "call_method") and node.target in _TABLE


def _check_values(node: fx.Node) -> None:
    results = facts.tensors(node)
    for own in (node, *node.all_input_nodes):
        for tensor in facts.tensors(own):
            if obstacle := facts.obstacle(tensor):
                raise Refusal(obstacle)
        is_shape = isinstance(value(own), torch.Size)
        if not (facts.tensors(own) or is_shape or isinstance(value(own), facts.NUMBERS)):
            raise Refusal("it has an operand that is not a tensor or a number")
    if not results or any(result.dtype not in facts.FLOATS for result in results):
        raise Refusal("its result is not of floats")


def _normalised(argument: Any) -> Any:
    """An argument with lists for all sequences, which must hold what faltung's functions take."""
    if isinstance(argument, fx.Node) and argument.target is torch.Size:
        argument = argument.args[0]
    if isinstance(argument, tuple | list):
        return [_normalised(item) for item in argument]
    if isinstance(argument, Call):
        argument.arguments = {name: _normalised(own) for name, own in argument.arguments.items()}
    elif isinstance(argument, fx.Node):
        if not isinstance(value(argument), (Tensor, *facts.NUMBERS)):
            raise Refusal("it takes several results at once")
    elif not isinstance(argument, None | bool | int | float | str):
        raise Refusal(f"it has an argument of the type {type(argument).__name__}")
    return argument


def _check_arguments(call: Call) -> None:
    arguments = call.arguments
    if call.name.endswith("softmax") and arguments["dim"] is None:
        raise Refusal("it has no dim")
    if call.name == "scaled_dot_product_attention":
        if arguments["dropout_p"] != 0:
            raise Refusal("it draws random numbers")
        rows, columns = (
            facts.hint(value(arguments[own]).shape[-2]) or 0 for own in ("query", "key")
        )
        if rows * columns > _MAX_SCORES:
            raise Refusal("PyTorch is faster on long sequences")


def _has_product(call: Any) -> bool:
    return isinstance(call, Call) and (
        call.name.startswith(_PRODUCTS) or any(map(_has_product, call.arguments.values()))
    )


def lower(node: fx.Node) -> Lowering:
    """Raises a `Refusal` if PyTorch must run the node."""
    is_call = node.op in ("call_function", "call_method")
    function: Callable[..., Any] | None = _TABLE.get(_IN_PLACE.get(node.target, node.target))
    if not is_call or function is None:
        raise Refusal("faltung has no lowering for it")
    _check_values(node)
    kwargs = {name: own for name, own in node.kwargs.items() if name != "_stacklevel"}
    if inspect.isfunction(function):
        try:
            _signature(function).bind(node, *node.args, **kwargs)
        except TypeError as error:
            raise Refusal("faltung has no lowering for its arguments") from error
        result = function(node, *node.args, **kwargs)
    else:
        if node.args and kwargs.get("dtype") is getattr(value(node.args[0]), "dtype", ...):
            del kwargs["dtype"]
        result = _call(function, *node.args, **kwargs)
    lowering = Lowering(result, node.target in _IN_PLACE, _has_product(result))
    if isinstance(result, Call):
        _check_arguments(_normalised(result))
        arguments = result.arguments
        if arguments.get("inplace"):
            lowering.is_in_place, arguments["inplace"] = True, False
        if arguments.get("training") or arguments.get("use_input_stats"):
            running = arguments["running_mean"], arguments["running_var"]
            lowering.updates = [own for own in running if own is not None]
    if lowering.is_in_place and any(
        tensor.is_floating_point() and tensor.dtype != value(node).dtype
        for own in node.all_input_nodes
        for tensor in facts.tensors(own)
    ):
        raise Refusal("its operands differ in dtype")
    return lowering
