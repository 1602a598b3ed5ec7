"""Recurrent layers."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

from ... import _native
from ..._native import Tensor
from .. import functional as F
from .. import init
from ..parameter import Parameter
from ..utils.rnn import PackedSequence, pack_like, pad_packed_sequence
from .module import Module

_State = tuple[Tensor, ...]
_NAMES = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


class _Recurrent(Module):
    _gates: ClassVar[int]
    _states: ClassVar[int] = 1
    input_size: int
    hidden_size: int

    def _step(self, of_input: Tensor, of_hidden: Tensor, state: _State) -> _State:
        """The next state, from the two linear layers' results and the state before."""
        raise NotImplementedError

    def _add_weights(self, suffix: str, inputs: int, **options: Any) -> None:
        rows = self._gates * self.hidden_size
        shapes = [(rows, inputs), (rows, self.hidden_size), *[(rows,)] * (2 * self.bias)]
        for name, shape in zip(_NAMES, shapes):
            self.register_parameter(name + suffix, Parameter(_native.empty(shape, **options)))

    def _weights(self, suffix: str) -> list[Any]:
        return [getattr(self, name + suffix, None) for name in _NAMES]

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.hidden_size)
        for parameter in self.parameters():
            init.uniform_(parameter, -bound, bound)

    def _start(self, hx: Any, input: Tensor, shape: Sequence[int]) -> _State:
        if hx is None:
            return (input.new_zeros(shape),) * self._states
        state = (hx,) if isinstance(hx, Tensor) else tuple(hx)
        shapes = [own.shape for own in state]
        if shapes != [tuple(shape)] * self._states:
            raise ValueError(
                f"the state must be {self._states} of the shape {tuple(shape)}, but is {shapes}"
            )
        return state

    def extra_repr(self) -> str:
        defaults = dict(num_layers=1, bias=True, batch_first=False, dropout=0, bidirectional=False)
        changed = [
            f"{n}={getattr(self, n)}" for n, own in defaults.items() if getattr(self, n, own) != own
        ]
        return ", ".join([str(self.input_size), str(self.hidden_size), *changed])


class _Elman(_Recurrent):
    _gates = 1

    def _step(self, of_input: Tensor, of_hidden: Tensor, state: _State) -> _State:
        total = of_input + of_hidden
        return ({"tanh": total.tanh, "relu": total.relu}[self.nonlinearity](),)


class _Lstm(_Recurrent):
    _gates, _states = 4, 2

    def _step(self, of_input: Tensor, of_hidden: Tensor, state: _State) -> _State:
        admit, keep, candidate, show = (of_input + of_hidden).chunk(4, -1)
        cell = keep.sigmoid() * state[1] + admit.sigmoid() * candidate.tanh()
        return show.sigmoid() * cell.tanh(), cell


class _Gru(_Recurrent):
    _gates = 3

    def _step(self, of_input: Tensor, of_hidden: Tensor, state: _State) -> _State:
        x, h = of_input.chunk(3, -1), of_hidden.chunk(3, -1)
        candidate = (x[2] + (x[0] + h[0]).sigmoid() * h[2]).tanh()
        return (candidate.lerp(state[0], (x[1] + h[1]).sigmoid()),)


class RNNCellBase(_Recurrent):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: str | None = None,
        dtype: _native.dtype | None = None,
    ) -> None:
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias
        self._add_weights("", input_size, device=device, dtype=dtype)
        self.reset_parameters()

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        state = self._start(hx, input, (*input.shape[:-1], self.hidden_size))
        w_ih, w_hh, b_ih, b_hh = self._weights("")
        state = self._step(F.linear(input, w_ih, b_ih), F.linear(state[0], w_hh, b_hh), state)
        return state if self._states > 1 else state[0]


class RNNBase(_Recurrent):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        device: str | None = None,
        dtype: _native.dtype | None = None,
    ) -> None:
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, num_layers
        self.bias, self.batch_first = bias, batch_first
        self.dropout, self.bidirectional = float(dropout), bidirectional
        for layer in range(num_layers):
            inputs = hidden_size * (1 + bidirectional) if layer else input_size
            for suffix in self._suffixes(layer):
                self._add_weights(suffix, inputs, device=device, dtype=dtype)
        self.reset_parameters()

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"][: 1 + self.bidirectional]

    def flatten_parameters(self) -> None:
        """Does nothing. It is for cuDNN."""

    def _scan(
        self, input: Tensor, state: _State, suffix: str, lengths: Tensor | None
    ) -> tuple[Tensor, _State]:
        """One layer in one direction, over (time, batch, feature)."""
        w_ih, w_hh, b_ih, b_hh = self._weights(suffix)
        steps = list(F.linear(input, w_ih, b_ih).unbind())
        for time in range(len(steps))[:: -1 if suffix.endswith("reverse") else 1]:
            new = self._step(steps[time], F.linear(state[0], w_hh, b_hh), state)
            if lengths is not None:
                new = tuple(own.where(lengths > time, old) for own, old in zip(new, state))
            state, steps[time] = new, new[0]
        return _native.stack(steps), state

    def forward(self, input: Any, hx: Any = None) -> tuple[Any, Any]:
        packed, lengths = input if isinstance(input, PackedSequence) else None, None
        if packed is not None:
            input, lengths = pad_packed_sequence(packed)
            lengths = lengths.unsqueeze(1).to(input.device)
        is_swapped = self.batch_first and packed is None and input.ndim == 3
        x = input.transpose(0, 1) if is_swapped else input
        count = self.num_layers * (1 + self.bidirectional)
        starts = zip(*self._start(hx, x, (count, *x.shape[1:-1], self.hidden_size)))
        ends: list[_State] = []
        for layer in range(self.num_layers):
            x = F.dropout(x, self.dropout, self.training and layer > 0)
            scans = [
                self._scan(x, next(starts), suffix, lengths) for suffix in self._suffixes(layer)
            ]
            x = _native.cat([outputs for outputs, _ in scans], -1)
            ends += (end for _, end in scans)
        state = tuple(map(_native.stack, zip(*ends)))
        output = x.transpose(0, 1) if is_swapped else x if packed is None else pack_like(x, packed)
        return output, state if self._states > 1 else state[0]


class RNN(_Elman, RNNBase):
    """Layers of `tanh` or `relu` of the input and the state."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(input_size, hidden_size, num_layers, *args, **kwargs)
        self.nonlinearity = nonlinearity


class LSTM(_Lstm, RNNBase):
    """Layers of long short-term memory."""


class GRU(_Gru, RNNBase):
    """Layers of gated recurrent units."""


class RNNCell(_Elman, RNNCellBase):
    """One step of an `RNN`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        **kwargs: Any,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, **kwargs)
        self.nonlinearity = nonlinearity


class LSTMCell(_Lstm, RNNCellBase):
    """One step of an `LSTM`."""


class GRUCell(_Gru, RNNCellBase):
    """One step of a `GRU`."""
