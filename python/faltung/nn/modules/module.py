"""The base class of layers and networks."""

import textwrap
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple, TypeVar

from ... import _native
from ..._hooks import RemovableHandle
from ..._modes import no_grad
from ..._native import Tensor
from ..parameter import Parameter
from ._backward_hooks import BackwardWatch

_Self = TypeVar("_Self", bound="Module")


class _IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if self.missing_keys or self.unexpected_keys:
            return f"_IncompatibleKeys(missing_keys={self[0]}, unexpected_keys={self[1]})"
        return "<All keys matched successfully>"


class Module:
    """A layer or a network. It registers the parameters and modules that are assigned to it."""

    # The format of `extra_repr`, over the attributes.
    _shown: ClassVar[str] = ""

    training: bool
    _parameters: dict[str, Parameter | None]
    _buffers: dict[str, Tensor | None]
    _modules: dict[str, Any]
    _non_persistent_buffers_set: set[str]
    # Each hook comes with whether it takes the keyword arguments too.
    _forward_pre_hooks: list[tuple[Callable[..., Any], bool]]
    _forward_hooks: list[tuple[Callable[..., Any], bool]]
    _backward_hooks: list[Callable[..., Any]]

    def __new__(cls: type[_Self], *_: Any, **__: Any) -> _Self:
        module = super().__new__(cls)
        vars(module).update(training=True, _parameters={}, _buffers={}, _modules=OrderedDict())
        vars(module).update(_forward_pre_hooks=[], _forward_hooks=[], _backward_hooks=[])
        vars(module).update(_non_persistent_buffers_set=set())
        return module

    def __init__(self) -> None:
        pass

    def _unimplemented(self, *_: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no forward method")

    forward: Callable[..., Any] = _unimplemented

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not (self._forward_pre_hooks or self._forward_hooks or self._backward_hooks):
            return self.forward(*args, **kwargs)
        for hook, with_kwargs in list(self._forward_pre_hooks):
            if with_kwargs:
                args, kwargs = hook(self, args, kwargs) or (args, kwargs)
            elif (changed := hook(self, args)) is not None:
                args = changed if isinstance(changed, tuple) else (changed,)
        watch = BackwardWatch(self, list(self._backward_hooks))
        args = watch.inputs(args)
        result = self.forward(*args, **kwargs)
        for hook, with_kwargs in list(self._forward_hooks):
            changed = hook(self, args, kwargs, result) if with_kwargs else hook(self, args, result)
            result = result if changed is None else changed
        return watch.outputs(result)

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Calls `hook(module, args)` before `forward`. It may return other arguments."""
        return _register(self._forward_pre_hooks, (hook, with_kwargs), prepend)

    def register_forward_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Calls `hook(module, args, output)` after `forward`. It may return another output."""
        return _register(self._forward_hooks, (hook, with_kwargs), prepend)

    def register_full_backward_hook(
        self, hook: Callable[..., Any], prepend: bool = False
    ) -> RemovableHandle:
        """Calls `hook(module, grad_input, grad_output)`. It may return another `grad_input`."""
        return _register(self._backward_hooks, hook, prepend)

    def __getattr__(self, name: str) -> Any:
        own = self.__dict__
        for kind in ("_parameters", "_modules", "_buffers"):
            if name in own[kind]:
                return own[kind][name]
        if name in own["_modules"].get("parametrizations", ()):
            return own["_modules"]["parametrizations"][name]()
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Parameter) or name in self._parameters:
            self.register_parameter(name, value)
        elif isinstance(value, Module) or name in self._modules:
            self.add_module(name, value)
        elif name in self._buffers:
            self.register_buffer(name, value, name not in self._non_persistent_buffers_set)
        else:
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        for members in (self._parameters, self._buffers, self._modules):
            if name in members:
                del members[name]
                return
        super().__delattr__(name)

    def __dir__(self) -> list[str]:
        return sorted([*super().__dir__(), *self._parameters, *self._buffers, *self._modules])

    def _register(self, members: dict[str, Any], kind: type, name: str, value: Any) -> None:
        if not name or "." in name:
            raise KeyError(f"a name must not be empty or contain a dot, but it is {name!r}")
        if not isinstance(value, kind | None):
            raise TypeError(
                f"{name!r} must be a {kind.__name__} or None, not a {type(value).__name__}"
            )
        for others in (vars(self), self._parameters, self._buffers, self._modules):
            if others is not members:
                others.pop(name, None)
        members[name] = value

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        self._register(self._parameters, Parameter, name, param)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Adds state that is not a parameter. `state_dict` has it if it is `persistent`."""
        self._register(self._buffers, Tensor, name, tensor)
        self._non_persistent_buffers_set.discard(name)
        self._non_persistent_buffers_set.update(() if persistent else [name])

    def add_module(self, name: str, module: "Module | None") -> None:
        self._register(self._modules, Module, name, module)

    register_module = add_module

    def get_submodule(self, target: str) -> "Module":
        """The descendant with this dotted name."""
        module = self
        for name in target.split(".") if target else ():
            module = getattr(module, name)
        return module

    def named_children(self) -> Iterator[tuple[str, "Module"]]:
        return _distinct(item for item in self._modules.items() if item[1] is not None)

    def children(self) -> Iterator["Module"]:
        return (child for _, child in self.named_children())

    def named_modules(
        self, memo: set["Module"] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, "Module"]]:
        """This module and all its descendants."""
        memo = set() if memo is None else memo
        if self not in memo:
            memo.update([self] if remove_duplicate else ())
            yield prefix, self
            for name, child in self._modules.items():
                if child is not None:
                    yield from child.named_modules(memo, _joined(prefix, name), remove_duplicate)

    def modules(self) -> Iterator["Module"]:
        return (module for _, module in self.named_modules())

    def _members(self, kind: str, prefix: str, recurse: bool, once: bool) -> Iterator[Any]:
        modules = self.named_modules(None, prefix, once) if recurse else [(prefix, self)]
        members = (
            (_joined(path, name), member)
            for path, module in modules
            for name, member in vars(module)[kind].items()
            if member is not None
        )
        return _distinct(members) if once else members

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        return self._members("_parameters", prefix, recurse, remove_duplicate)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        return self._members("_buffers", prefix, recurse, remove_duplicate)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def train(self: _Self, mode: bool = True) -> _Self:
        """Sets the mode of dropout and batch norm, here and in all descendants."""
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self: _Self) -> _Self:
        return self.train(False)

    def apply(self: _Self, fn: Callable[["Module"], Any]) -> _Self:
        """Calls `fn` on each descendant, children before their parent, and then on this module."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def requires_grad_(self: _Self, requires_grad: bool = True) -> _Self:
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        for parameter in self.parameters():
            grad = parameter.grad
            parameter.grad = None if set_to_none or grad is None else grad.detach().zero_()

    def _apply(self: _Self, fn: Callable[[Tensor], Tensor]) -> _Self:
        """Converts all tensors. A parameter stays the same object, so optimizers keep it."""
        for child in self.children():
            child._apply(fn)
        for parameter in self.parameters(recurse=False):
            grad, parameter.data = parameter.grad, fn(parameter.data)
            parameter.grad = None if grad is None else fn(grad)
        self._buffers.update((name, fn(own)) for name, own in self.named_buffers("", False, False))
        return self

    def to(self: _Self, *args: Any, **kwargs: Any) -> _Self:
        """Moves all tensors to a device, and converts those of floats to a dtype."""
        target = _native.zeros(0).to(*args, **kwargs)
        if not target.dtype.is_floating_point:
            raise TypeError(f"to: a module takes a floating-point dtype, not {target.dtype}")

        def convert(tensor: Tensor) -> Tensor:
            if tensor.dtype.is_floating_point:
                return tensor.to(*args, **kwargs)
            return tensor.to(tensor.new_zeros(0).to(*args, **kwargs).device)

        return self._apply(convert)

    def cpu(self: _Self) -> _Self:
        return self.to("cpu")

    def half(self: _Self) -> _Self:
        return self.to(_native.float16)

    def bfloat16(self: _Self) -> _Self:
        return self.to(_native.bfloat16)

    def float(self: _Self) -> _Self:
        return self.to(_native.float32)

    def double(self: _Self) -> _Self:
        return self.to(_native.float64)

    def state_dict(
        self, *, destination: Any = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Tensor]:
        """The parameters and the persistent buffers by name. They share memory with the module's."""
        state: dict[str, Tensor] = OrderedDict() if destination is None else destination
        for name, tensor in (self._parameters | self._buffers).items():
            if tensor is not None and name not in self._non_persistent_buffers_set:
                state[prefix + name] = tensor if keep_vars else tensor.detach()
        for name, child in self._modules.items():
            if child is not None:
                child.state_dict(destination=state, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        return state

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True
    ) -> _IncompatibleKeys:
        """Copies tensors into the module's own. After an error, nothing has changed."""
        own, given = self.state_dict(keep_vars=True), dict(state_dict)
        # Files from before PyTorch 0.4 lack the counts of batch norm.
        missing = [
            key for key in own if key not in given and not key.endswith("num_batches_tracked")
        ]
        keys = _IncompatibleKeys(missing, [key for key in given if key not in own])
        faults = [
            f"{kind} key(s) in state_dict: {', '.join(map(repr, names))}"
            for kind, names in zip(("Missing", "Unexpected"), keys)
            if names and strict
        ]
        pairs = [(key, own[key], given[key]) for key in own if key in given]
        for key, target, source in pairs:
            if not isinstance(source, Tensor):
                faults.append(f"{key} must be a faltung tensor, but is a {type(source)}")
            elif source.shape != target.shape:
                faults.append(f"size mismatch for {key}: {source.shape} in place of {target.shape}")
        if faults:
            raise RuntimeError(
                "\n\t".join([f"Error(s) in loading {type(self).__name__}:", *faults])
            )
        with no_grad():
            for _, target, source in pairs:
                target.copy_(source.to(target.device))
        return keys

    def extra_repr(self) -> str:
        """The settings that printing shows."""
        return self._shown.format_map(vars(self))

    def _get_name(self) -> str:
        return "Parametrized" * ("parametrizations" in self._modules) + type(self).__name__

    def _child_lines(self) -> list[str]:
        return [f"({name}): {child!r}" for name, child in self._modules.items()]

    def __repr__(self) -> str:
        settings, children = self.extra_repr().splitlines(), self._child_lines()
        if not children and len(settings) <= 1:
            return f"{self._get_name()}({''.join(settings)})"
        body = textwrap.indent("\n".join(settings + children), "  ")
        return f"{self._get_name()}(\n{body}\n)"


def _register(hooks: list[Any], entry: Any, prepend: bool) -> RemovableHandle:
    hooks.insert(0 if prepend else len(hooks), entry)
    return RemovableHandle(hooks, entry)


def _joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def _distinct(items: Iterator[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    seen = set()
    for name, item in items:
        if id(item) not in seen:
            seen.add(id(item))
            yield name, item
