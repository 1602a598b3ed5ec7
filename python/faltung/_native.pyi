import builtins
from collections.abc import Callable, Iterator, Sequence
from os import PathLike
from typing import Any, ClassVar, NamedTuple, TypeAlias, final

from numpy.typing import NDArray
from typing_extensions import Self, disjoint_base

from . import _composed, _devices, _hooks, _methods

__version__: str
_modules: dict[str, dict[str, Callable[..., Any]]]

@final
class dtype:
    @property
    def is_floating_point(self) -> builtins.bool: ...
    @property
    def itemsize(self) -> builtins.int: ...

_DType: TypeAlias = dtype

bool: dtype
uint8: dtype
int32: dtype
int64: dtype
long: dtype
float16: dtype
half: dtype
bfloat16: dtype
float32: dtype
float64: dtype
double: dtype

@final
class Profiler:
    def __enter__(self) -> Profiler: ...
    def __exit__(self, *error: object) -> None: ...
    def fallbacks(self) -> dict[str, builtins.int]: ...
    def reads(self) -> dict[str, builtins.int]: ...
    def save_trace(self, path: str | PathLike[str]) -> None: ...

def set_num_threads(threads: builtins.int) -> None: ...
def get_num_threads() -> builtins.int: ...
def set_direct_conv(direct: builtins.bool) -> None: ...
def _is_direct_conv() -> builtins.bool: ...
def _replace_direct_conv(enabled: builtins.bool) -> builtins.bool: ...
def _is_replaying() -> builtins.bool: ...
def empty_cache() -> None: ...
def manual_seed(seed: builtins.int) -> None: ...
def is_grad_enabled() -> builtins.bool: ...
def _save(tensors: dict[str, Tensor], path: str | PathLike[str]) -> None: ...
def _save_bytes(bytes: bytes, path: str | PathLike[str]) -> None: ...
def _add_hook(tensor: Tensor, hook: Callable[[Tensor], Tensor]) -> None: ...
def _load(path: str | PathLike[str]) -> dict[str, Tensor]: ...
def _from_array(array: NDArray[Any], dtype: _DType) -> Tensor: ...
def _from_capsule(capsule: object) -> Tensor: ...
def _use_torch_threads(address: builtins.int) -> None: ...
def _convolve(
    capsules: tuple[Any, Any, Any],
    wanted: tuple[str, Sequence[builtins.int], builtins.bool],
    options: tuple[Any, Any, Any, builtins.int],
    threads: builtins.int,
) -> Any: ...
def _replace_grad_enabled(enabled: builtins.bool) -> builtins.bool: ...
def _grad(
    outputs: list[Tensor],
    inputs: list[Tensor],
    upstream: list[Tensor],
    retain_graph: builtins.bool,
    create_graph: builtins.bool,
) -> list[Tensor | None]: ...
def _backward(
    output: Tensor, upstream: list[Tensor], retain_graph: builtins.bool, create_graph: builtins.bool
) -> None: ...
def _custom(
    name: str,
    inputs: list[Tensor],
    outputs: list[Tensor],
    saved: list[Tensor],
    backward: Callable[..., list[Any]],
) -> list[Tensor]: ...
def _checkpoint(inputs: list[Tensor], function: Callable[[list[Tensor]], None]) -> None: ...

class _Indexed(NamedTuple):
    values: Tensor
    indices: Tensor

_Entries: TypeAlias = dict[builtins.int, tuple[builtins.int, list[Tensor]]]

@final
class _OptimizerState:
    def __new__(cls, entries: _Entries) -> _OptimizerState: ...
    def entries(self) -> _Entries: ...
    def step(self, name: str, parameters: list[tuple[Tensor, list[builtins.float]]]) -> None: ...

_Port: TypeAlias = tuple[str, str, list[builtins.int | str | None] | None]

@final
class _Graph:
    def __new__(
        cls, source: str | bytes, trainable: builtins.bool, optimize: builtins.bool
    ) -> _Graph: ...
    @staticmethod
    def trace(
        forward: Callable[[list[Tensor]], list[Tensor]],
        examples: list[Tensor],
        inputs: list[str] | None,
        outputs: list[str] | None,
        fixed: list[str],
        properties: dict[str, str],
    ) -> _Graph: ...
    def inputs(self) -> list[_Port]: ...
    def outputs(self) -> list[_Port]: ...
    def metadata(self) -> dict[str, Any]: ...
    def parameters(self) -> list[tuple[str, Tensor]]: ...
    def run(self, inputs: dict[str, Tensor], parameters: list[Tensor]) -> list[Tensor]: ...
    def state_dict(self, parameters: dict[str, Tensor]) -> dict[str, Tensor]: ...
    def load_state_dict(self, state: dict[str, Tensor]) -> None: ...
    def save(self, parameters: dict[str, Tensor], path: str | PathLike[str]) -> None: ...

@final
class _Session:
    def __new__(
        cls,
        graph: _Graph,
        threads: builtins.int,
        to_tensor: Callable[[str, str, Any], Tensor],
        to_array: Callable[[str, str, Tensor], NDArray[Any]],
    ) -> _Session: ...
    def run(self, names: Sequence[str] | None, feed: dict[str, Any]) -> list[NDArray[Any]]: ...

@final
class _Slot: ...

@final
class _Builder:
    def __new__(cls) -> _Builder: ...
    def input(self, tensor: tuple[builtins.int, _DType] | None) -> _Slot: ...
    def constant(self, capsule: Any) -> _Slot: ...
    def call(
        self,
        function: Any,
        arguments: list[Any],
        results: list[tuple[builtins.int, _DType]],
        name: str,
    ) -> list[_Slot]: ...
    def finish(
        self,
        outputs: list[_Slot],
        orders: tuple[list[list[builtins.int]], list[list[builtins.int]]],
        threads: builtins.int,
    ) -> _Program: ...

@final
class _Program:
    def run(
        self, inputs: list[Any], tracked: Sequence[builtins.bool], threads: builtins.int
    ) -> tuple[list[Any], _Tape]: ...

@final
class _Tape:
    @property
    def reads(self) -> list[builtins.bool]: ...
    @property
    def is_tracked(self) -> list[builtins.bool]: ...
    def backward(
        self, upstream: list[Any], retain: builtins.bool, threads: builtins.int
    ) -> list[Any]: ...

@final
class Generator:
    def manual_seed(self, seed: builtins.int) -> Generator: ...

@disjoint_base
class Tensor:
    __array_priority__: ClassVar[builtins.int]
    is_cuda: ClassVar[builtins.bool]
    is_sparse: ClassVar[builtins.bool]
    data: Tensor
    grad: Tensor | None
    requires_grad: builtins.bool
    def __new__(cls, *arguments: Any, **keywords: Any) -> Self: ...
    @property
    def shape(self) -> tuple[builtins.int, ...]: ...
    @property
    def ndim(self) -> builtins.int: ...
    @property
    def dtype(self) -> _DType: ...
    @property
    def device(self) -> _devices.device: ...
    @property
    def _device(self) -> str: ...
    @property
    def mT(self) -> Tensor: ...
    @staticmethod
    def _from_bytes(bytes: bytes, dtype: _DType, shape: Sequence[builtins.int]) -> Tensor: ...
    def _to_bytes(self) -> bytes: ...
    def _strides(self) -> tuple[builtins.int, ...]: ...
    def _become(self, other: Tensor) -> None: ...
    def _is_traced(self) -> builtins.bool: ...
    def _is_contiguous(self) -> builtins.bool: ...
    def __contains__(self, value: Tensor | builtins.float, /) -> builtins.bool: ...
    def __dlpack__(
        self,
        *,
        stream: builtins.int | None = None,
        max_version: tuple[builtins.int, builtins.int] | None = None,
        dl_device: tuple[builtins.int, builtins.int] | None = None,
        copy: builtins.bool | None = None,
    ) -> Any: ...
    def __dlpack_device__(self) -> tuple[builtins.int, builtins.int]: ...
    def numpy(self) -> NDArray[Any]: ...
    def __array__(self, dtype: Any = None, copy: builtins.bool | None = None) -> NDArray[Any]: ...
    def item(self) -> builtins.float: ...
    @property
    def grad_fn(self) -> str | None: ...
    @property
    def is_leaf(self) -> builtins.bool: ...
    @property
    def T(self) -> Tensor: ...
    def to_graphviz(self) -> str: ...
    def __getitem__(self, key: Any, /) -> Tensor: ...
    def __setitem__(self, key: Any, value: Any, /) -> None: ...
    def __iter__(self) -> Iterator[Tensor]: ...
    def __index__(self) -> builtins.int: ...
    def __len__(self) -> builtins.int: ...
    def __bool__(self) -> builtins.bool: ...
    def __float__(self) -> builtins.float: ...
    def __int__(self) -> builtins.int: ...
    def __hash__(self) -> builtins.int: ...
    # The rest is written by scripts/write_stubs.py.
    def __iand__(self, other: Tensor | builtins.float, /) -> Tensor: ...
    def __ifloordiv__(self, other: Tensor | builtins.float, /) -> Tensor: ...
    def __ilshift__(self, other: Tensor | builtins.float, /) -> Tensor: ...
    def __imod__(self, other: Tensor | builtins.float, /) -> Tensor: ...
    def __ior__(self, other: Tensor | builtins.float, /) -> Tensor: ...
    def __ipow__(self, other: Tensor | builtins.float, /) -> Tensor: ...
    def __irshift__(self, other: Tensor | builtins.float, /) -> Tensor: ...
    def __ixor__(self, other: Tensor | builtins.float, /) -> Tensor: ...
    def abs_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    addcdiv = _composed.addcdiv
    def addcdiv_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    addcmul = _composed.addcmul
    def addcmul_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    addmm = _composed.addmm
    def addmm_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    allclose = _composed.allclose
    atan2 = _composed.atan2
    backward = _methods.backward
    baddbmm = _composed.baddbmm
    bernoulli = _composed.bernoulli
    bernoulli_ = _methods.bernoulli_
    bincount = _composed.bincount
    def bitwise_and_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    def bitwise_left_shift_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    def bitwise_not_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    def bitwise_or_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    def bitwise_right_shift_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    def bitwise_xor_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    bmm = _composed.bmm
    broadcast_to = _composed.broadcast_to
    def ceil_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    def clamp_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    clamp_max = _composed.clamp_max
    def clamp_max_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    clamp_min = _composed.clamp_min
    def clamp_min_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    def clip_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    def cos_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    count_nonzero = _composed.count_nonzero
    def detach_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    diag = _composed.diag
    diff = _composed.diff
    dim = _methods.dim
    dot = _composed.dot
    element_size = _methods.element_size
    def eq_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    equal = _composed.equal
    def erf_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    def exp_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    expand_as = _methods.expand_as
    fill_diagonal_ = _methods.fill_diagonal_
    def floor_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    def floor_divide_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    def fmod_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    def ge_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    def gt_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    def index_add_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    is_contiguous = _methods.is_contiguous
    is_floating_point = _composed.is_floating_point
    isclose = _composed.isclose
    isinf = _composed.isinf
    def le_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    lerp = _composed.lerp
    def lerp_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    log10 = _composed.log10
    def log1p_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    log2 = _composed.log2
    def log_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    def logical_and_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    def logical_not_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    def logical_or_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    def lt_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    def masked_fill_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    median = _composed.median
    mm = _composed.mm
    moveaxis = _composed.movedim
    movedim = _composed.movedim
    mv = _composed.mv
    def nan_to_num_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    ndimension = _methods.dim
    def ne_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    def neg_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    nelement = _composed.numel
    new = _methods.new
    new_empty = _methods.new_zeros
    new_full = _methods.new_full
    new_ones = _methods.new_ones
    new_tensor = _methods.new_tensor
    new_zeros = _methods.new_zeros
    normal_ = _methods.normal_
    numel = _composed.numel
    outer = _composed.outer
    def pow_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    def reciprocal_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    register_hook = _hooks.register_hook
    def remainder_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    reshape_as = _methods.view_as
    retain_grad = _hooks.retain_grad
    rot90 = _composed.rot90
    def round_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    def rsqrt_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    def scatter_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    def scatter_add_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    def sigmoid_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    def sign_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    def sin_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    size = _methods.size
    def sqrt_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    def square_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    def squeeze_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    std_mean = _composed.std_mean
    stride = _methods.stride
    def t_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    def tanh_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    tile = _composed.tile
    tolist = _methods.tolist
    trace = _composed.trace
    def transpose_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    def tril_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    def triu_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    trunc = _composed.trunc
    def trunc_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    type = _methods._type
    type_as = _methods.type_as
    unflatten = _composed.unflatten
    unfold = _methods.unfold
    uniform_ = _methods.uniform_
    unique = _composed.unique
    def unsqueeze_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    var_mean = _composed.var_mean
    view_as = _methods.view_as
    def __abs__(self) -> Tensor:
        """The magnitude of each element."""
    def __add__(self, other: Tensor | builtins.float, /) -> Tensor:
        """`input + alpha * other`"""
    def __and__(self, other: Tensor | builtins.float, /) -> Tensor:
        """`input & other`"""
    def __eq__(self, other: Tensor | builtins.float, /) -> Tensor:  # type: ignore[override]
        """`input == other`"""
    def __floordiv__(self, other: Tensor | builtins.float, /) -> Tensor:
        """`input // other`"""
    def __ge__(self, other: Tensor | builtins.float, /) -> Tensor:
        """`input >= other`"""
    def __gt__(self, other: Tensor | builtins.float, /) -> Tensor:
        """`input > other`"""
    def __iadd__(self, other: Tensor | builtins.float, /) -> Tensor:
        """Adds `alpha * other`."""
    def __imul__(self, other: Tensor | builtins.float, /) -> Tensor:
        """Multiplies by `other`."""
    def __invert__(self) -> Tensor:
        """`~input`"""
    def __isub__(self, other: Tensor | builtins.float, /) -> Tensor:
        """Subtracts `alpha * other`."""
    def __itruediv__(self, other: Tensor | builtins.float, /) -> Tensor:
        """Divides by `other`."""
    def __le__(self, other: Tensor | builtins.float, /) -> Tensor:
        """`input <= other`"""
    def __lshift__(self, other: Tensor | builtins.float, /) -> Tensor:
        """`input << other`"""
    def __lt__(self, other: Tensor | builtins.float, /) -> Tensor:
        """`input < other`"""
    def __matmul__(self, other: Tensor | builtins.float, /) -> Tensor:
        """The matrix product over the last two dimensions; those before them broadcast."""
    def __mod__(self, other: Tensor | builtins.float, /) -> Tensor:
        """`input % other`"""
    def __mul__(self, other: Tensor | builtins.float, /) -> Tensor:
        """`input * other`"""
    def __ne__(self, other: Tensor | builtins.float, /) -> Tensor:  # type: ignore[override]
        """`input != other`"""
    def __neg__(self) -> Tensor:
        """Each element with the opposite sign."""
    def __or__(self, other: Tensor | builtins.float, /) -> Tensor:
        """`input | other`"""
    def __pow__(self, other: Tensor | builtins.float, /) -> Tensor:
        """`input ** exponent`"""
    def __radd__(self, other: Tensor | builtins.float, /) -> Tensor:
        """`input + alpha * other`"""
    def __rand__(self, other: Tensor | builtins.float, /) -> Tensor:
        """`input & other`"""
    def __rfloordiv__(self, other: Tensor | builtins.float, /) -> Tensor:
        """`input // other`"""
    def __rlshift__(self, other: Tensor | builtins.float, /) -> Tensor:
        """`input << other`"""
    def __rmod__(self, other: Tensor | builtins.float, /) -> Tensor:
        """`input % other`"""
    def __rmul__(self, other: Tensor | builtins.float, /) -> Tensor:
        """`input * other`"""
    def __ror__(self, other: Tensor | builtins.float, /) -> Tensor:
        """`input | other`"""
    def __rpow__(self, other: Tensor | builtins.float, /) -> Tensor:
        """`input ** exponent`"""
    def __rrshift__(self, other: Tensor | builtins.float, /) -> Tensor:
        """`input >> other`"""
    def __rshift__(self, other: Tensor | builtins.float, /) -> Tensor:
        """`input >> other`"""
    def __rsub__(self, other: Tensor | builtins.float, /) -> Tensor:
        """`input - alpha * other`"""
    def __rtruediv__(self, other: Tensor | builtins.float, /) -> Tensor:
        """`input / other`, in floats unless the quotient is rounded."""
    def __rxor__(self, other: Tensor | builtins.float, /) -> Tensor:
        """`input ^ other`"""
    def __sub__(self, other: Tensor | builtins.float, /) -> Tensor:
        """`input - alpha * other`"""
    def __truediv__(self, other: Tensor | builtins.float, /) -> Tensor:
        """`input / other`, in floats unless the quotient is rounded."""
    def __xor__(self, other: Tensor | builtins.float, /) -> Tensor:
        """`input ^ other`"""
    def abs(self) -> Tensor:
        """The magnitude of each element."""
    def absolute(self) -> Tensor:
        """The magnitude of each element."""
    def acos(self) -> Tensor:
        """The arccosine of each element."""
    def acosh(self) -> Tensor:
        """The inverse hyperbolic cosine of each element."""
    def add(self, other: Tensor | builtins.float, alpha: builtins.float = 1) -> Tensor:
        """`input + alpha * other`"""
    def add_(self, other: Tensor | builtins.float, alpha: builtins.float = 1) -> Tensor:
        """Adds `alpha * other`."""
    def all(
        self,
        dim: builtins.int | Sequence[builtins.int] | None = None,
        keepdim: builtins.bool = False,
    ) -> Tensor:
        """Whether no element over `dim` is zero."""
    def amax(
        self,
        dim: builtins.int | Sequence[builtins.int] | None = None,
        keepdim: builtins.bool = False,
    ) -> Tensor:
        """The largest element over `dim`. Ties share the gradient."""
    def amin(
        self,
        dim: builtins.int | Sequence[builtins.int] | None = None,
        keepdim: builtins.bool = False,
    ) -> Tensor:
        """The smallest element over `dim`. Ties share the gradient."""
    def any(
        self,
        dim: builtins.int | Sequence[builtins.int] | None = None,
        keepdim: builtins.bool = False,
    ) -> Tensor:
        """Whether any element over `dim` is not zero."""
    def argmax(self, dim: builtins.int | None = None, keepdim: builtins.bool = False) -> Tensor:
        """The index of the first largest element along `dim`, or among all."""
    def argmin(self, dim: builtins.int | None = None, keepdim: builtins.bool = False) -> Tensor:
        """The index of the first smallest element along `dim`, or among all."""
    def argsort(
        self,
        dim: builtins.int = -1,
        descending: builtins.bool = False,
        stable: builtins.bool = False,
    ) -> Tensor:
        """The indices of `sort`."""
    def asin(self) -> Tensor:
        """The arcsine of each element."""
    def asinh(self) -> Tensor:
        """The inverse hyperbolic sine of each element."""
    def atan(self) -> Tensor:
        """The arctangent of each element."""
    def atanh(self) -> Tensor:
        """The inverse hyperbolic tangent of each element."""
    def bfloat16(self) -> Tensor:
        """The tensor as bfloat16."""
    def bitwise_and(self, other: Tensor | builtins.float) -> Tensor:
        """`input & other`"""
    def bitwise_left_shift(self, other: Tensor | builtins.float) -> Tensor:
        """`input << other`"""
    def bitwise_not(self) -> Tensor:
        """`~input`"""
    def bitwise_or(self, other: Tensor | builtins.float) -> Tensor:
        """`input | other`"""
    def bitwise_right_shift(self, other: Tensor | builtins.float) -> Tensor:
        """`input >> other`"""
    def bitwise_xor(self, other: Tensor | builtins.float) -> Tensor:
        """`input ^ other`"""
    def bool(self) -> Tensor:
        """The tensor as bool."""
    def byte(self) -> Tensor:
        """The tensor as uint8."""
    def ceil(self) -> Tensor:
        """Each element rounded up."""
    def chunk(self, chunks: builtins.int, dim: builtins.int = 0) -> Sequence[Tensor]:
        """At most `chunks` views along `dim`."""
    def clamp(
        self, min: Tensor | builtins.float | None = None, max: Tensor | builtins.float | None = None
    ) -> Tensor:
        """Each element held between `min` and `max`."""
    def clip(
        self, min: Tensor | builtins.float | None = None, max: Tensor | builtins.float | None = None
    ) -> Tensor:
        """Each element held between `min` and `max`."""
    def clone(self, memory_format: str | None = None) -> Tensor:
        """The elements in memory of their own."""
    def contiguous(self, memory_format: str = "contiguous_format") -> Tensor:
        """The elements in row-major order, copied only if they are not. Any other
        `memory_format` is left to faltung."""
    def copy_(self, src: Tensor | builtins.float, non_blocking: builtins.bool = False) -> Tensor:
        """Takes the elements of `src`."""
    def cos(self) -> Tensor:
        """The cosine of each element."""
    def cosh(self) -> Tensor:
        """The hyperbolic cosine of each element."""
    def cpu(self) -> Tensor:
        """The tensor in main memory."""
    def cumprod(self, dim: builtins.int, dtype: _DType | None = None) -> Tensor:
        """The running product along `dim`."""
    def cumsum(self, dim: builtins.int, dtype: _DType | None = None) -> Tensor:
        """The running sum along `dim`."""
    def det(self) -> Tensor:
        """The determinant of each square matrix in the last two dimensions."""
    def detach(self) -> Tensor:
        """The same elements, untracked."""
    def diagonal(
        self, offset: builtins.int = 0, dim1: builtins.int = 0, dim2: builtins.int = 1
    ) -> Tensor:
        """The view of a diagonal of two dimensions, as the last dimension."""
    def div(self, other: Tensor | builtins.float, rounding_mode: str | None = None) -> Tensor:
        """`input / other`, in floats unless the quotient is rounded."""
    def div_(self, other: Tensor | builtins.float) -> Tensor:
        """Divides by `other`."""
    def divide(self, other: Tensor | builtins.float, rounding_mode: str | None = None) -> Tensor:
        """`input / other`, in floats unless the quotient is rounded."""
    def double(self) -> Tensor:
        """The tensor as float64."""
    def eq(self, other: Tensor | builtins.float) -> Tensor:
        """`input == other`"""
    def erf(self) -> Tensor:
        """The error function of each element."""
    def exp(self) -> Tensor:
        """The exponential of each element."""
    def expand(self, *size: builtins.int | Sequence[builtins.int]) -> Tensor:
        """The view that repeats dimensions of size 1. A size of -1 stays as it is."""
    def expm1(self) -> Tensor:
        """`exp(input) - 1`"""
    def fill_(self, value: Tensor | builtins.float) -> Tensor:
        """Sets every element to `value`."""
    def flatten(self, start_dim: builtins.int = 0, end_dim: builtins.int = -1) -> Tensor:
        """The dimensions from `start_dim` to `end_dim` as one."""
    def flip(self, *dims: builtins.int | Sequence[builtins.int]) -> Tensor:
        """The elements in reverse order along `dims`."""
    def float(self) -> Tensor:
        """The tensor as float32."""
    def floor(self) -> Tensor:
        """Each element rounded down."""
    def floor_divide(self, other: Tensor | builtins.float) -> Tensor:
        """`input // other`"""
    def fmod(self, other: Tensor | builtins.float) -> Tensor:
        """What a division toward zero leaves over."""
    def gather(self, dim: builtins.int, index: Tensor) -> Tensor:
        """The elements that `index` names along `dim`."""
    def ge(self, other: Tensor | builtins.float) -> Tensor:
        """`input >= other`"""
    def gt(self, other: Tensor | builtins.float) -> Tensor:
        """`input > other`"""
    def half(self) -> Tensor:
        """The tensor as float16."""
    def index_add(
        self,
        dim: builtins.int,
        index: Tensor,
        source: Tensor,
        alpha: Tensor | builtins.float | None = None,
    ) -> Tensor:
        """The tensor with each slice of `alpha * source` added where the vector `index` says."""
    def index_copy_(self, dim: builtins.int, index: Tensor, source: Tensor) -> Tensor:
        """Replaces the slices `index` of `dim` by those of `source`."""
    def index_select(self, dim: builtins.int, index: Tensor) -> Tensor:
        """The slices along `dim` that the vector `index` names."""
    def int(self) -> Tensor:
        """The tensor as int32."""
    def isfinite(self) -> Tensor:
        """Whether each element is neither infinite nor NaN."""
    def isnan(self) -> Tensor:
        """Whether each element is NaN."""
    def istft(
        self,
        n_fft: builtins.int,
        hop_length: builtins.int | None = None,
        win_length: builtins.int | None = None,
        window: Tensor | None = None,
        center: builtins.bool = True,
        normalized: builtins.bool = False,
        length: builtins.int | None = None,
    ) -> Tensor:
        """The inverse of `stft`."""
    def le(self, other: Tensor | builtins.float) -> Tensor:
        """`input <= other`"""
    def log(self) -> Tensor:
        """The natural logarithm of each element."""
    def log1p(self) -> Tensor:
        """`log(1 + input)`"""
    def log_softmax(self, dim: builtins.int, dtype: _DType | None = None) -> Tensor:
        """The logarithm of the softmax along `dim`."""
    def logcumsumexp(self, dim: builtins.int) -> Tensor:
        """The logarithm of the running sum of the exponentials along `dim`."""
    def logical_and(self, other: Tensor) -> Tensor:
        """Whether both of each pair are not zero."""
    def logical_not(self) -> Tensor:
        """Whether each element is zero."""
    def logical_or(self, other: Tensor) -> Tensor:
        """Whether either of each pair is not zero."""
    def logical_xor(self, other: Tensor) -> Tensor:
        """Whether exactly one of each pair is not zero."""
    def logsumexp(
        self, dim: builtins.int | Sequence[builtins.int] | None, keepdim: builtins.bool = False
    ) -> Tensor:
        """The logarithm of the sum of the exponentials over `dim`."""
    def long(self) -> Tensor:
        """The tensor as int64."""
    def lt(self, other: Tensor | builtins.float) -> Tensor:
        """`input < other`"""
    def masked_fill(self, mask: Tensor, value: Tensor | builtins.float) -> Tensor:
        """The tensor with `value` wherever `mask` holds."""
    def masked_select(self, mask: Tensor) -> Tensor:
        """The elements where `mask` holds, as a vector."""
    def matmul(self, other: Tensor) -> Tensor:
        """The matrix product over the last two dimensions; those before them broadcast."""
    def max(self, dim: builtins.int | Tensor | None = None, keepdim: builtins.bool = False) -> Any:
        """The largest element; the values and indices along `dim`; or the maximum with a
        tensor."""
    def maximum(self, other: Tensor | builtins.float) -> Tensor:
        """The larger of each pair, or NaN if either is."""
    def mean(
        self,
        dim: builtins.int | Sequence[builtins.int] | None = None,
        keepdim: builtins.bool = False,
        dtype: _DType | None = None,
    ) -> Tensor:
        """The mean over `dim`, or over all elements."""
    def min(self, dim: builtins.int | Tensor | None = None, keepdim: builtins.bool = False) -> Any:
        """The smallest element; the values and indices along `dim`; or the minimum with a
        tensor."""
    def minimum(self, other: Tensor | builtins.float) -> Tensor:
        """The smaller of each pair, or NaN if either is."""
    def mul(self, other: Tensor | builtins.float) -> Tensor:
        """`input * other`"""
    def mul_(self, other: Tensor | builtins.float) -> Tensor:
        """Multiplies by `other`."""
    def multinomial(
        self,
        num_samples: builtins.int,
        replacement: builtins.bool = False,
        generator: Generator | None = None,
    ) -> Tensor:
        """Draws indices with chances in proportion to the elements of each row."""
    def multiply(self, other: Tensor | builtins.float) -> Tensor:
        """`input * other`"""
    def nan_to_num(
        self,
        nan: builtins.float | None = 0.0,
        posinf: builtins.float | None = None,
        neginf: builtins.float | None = None,
    ) -> Tensor:
        """Each element, with finite numbers for NaN and the infinities."""
    def narrow(self, dim: builtins.int, start: builtins.int, length: builtins.int) -> Tensor:
        """The view of `length` indices of `dim` from `start` on."""
    def ne(self, other: Tensor | builtins.float) -> Tensor:
        """`input != other`"""
    def neg(self) -> Tensor:
        """Each element with the opposite sign."""
    def negative(self) -> Tensor:
        """Each element with the opposite sign."""
    def nonzero(self, as_tuple: builtins.bool = False) -> Any:
        """The indices of the elements that are not zero: a row for each, or a vector for each
        dimension."""
    def norm(
        self,
        p: builtins.float | str = "fro",
        dim: builtins.int | Sequence[builtins.int] | None = None,
        keepdim: builtins.bool = False,
        dtype: _DType | None = None,
    ) -> Tensor:
        """The `p`-norm over `dim`, or over all elements."""
    def permute(self, *dims: builtins.int | Sequence[builtins.int]) -> Tensor:
        """The view with the dimensions in another order."""
    def pow(self, exponent: Tensor | builtins.float) -> Tensor:
        """`input ** exponent`"""
    def prelu(self, weight: Tensor) -> Tensor:
        """Each element, times its channel's slope where it is not positive."""
    def prod(
        self,
        dim: builtins.int | Sequence[builtins.int] | None = None,
        keepdim: builtins.bool = False,
        dtype: _DType | None = None,
    ) -> Tensor:
        """The product over `dim`, or over all elements."""
    def reciprocal(self) -> Tensor:
        """`1 / input`"""
    def relu(self, inplace: builtins.bool = False) -> Tensor:
        """Each element, or 0 where it is negative."""
    def relu_(self) -> Tensor:
        """`relu` in place."""
    def remainder(self, other: Tensor | builtins.float) -> Tensor:
        """`input % other`"""
    def repeat(self, *repeats: builtins.int | Sequence[builtins.int]) -> Tensor:
        """The whole tensor so many times along each dimension."""
    def repeat_interleave(
        self, repeats: builtins.int | Tensor, dim: builtins.int | None = None
    ) -> Tensor:
        """Each slice of `dim`, or each element, so many times in a row."""
    def requires_grad_(self, requires_grad: builtins.bool = True) -> Tensor:
        """Makes the tensor a leaf whose gradient is computed, or stops that."""
    def reshape(self, *shape: builtins.int | Sequence[builtins.int]) -> Tensor:
        """The elements in another shape. One size may be -1."""
    def roll(
        self,
        shifts: builtins.int | Sequence[builtins.int],
        dims: builtins.int | Sequence[builtins.int] | None = None,
    ) -> Tensor:
        """The elements moved along `dims`, or in row-major order, and wrapped around."""
    def round(self, decimals: builtins.int = 0) -> Tensor:
        """Each element rounded to so many decimals, or to the even one of two."""
    def rsqrt(self) -> Tensor:
        """`1 / sqrt(input)`"""
    def scatter(
        self,
        dim: builtins.int,
        index: Tensor,
        src: Tensor | builtins.float | None = None,
        value: Tensor | builtins.float | None = None,
    ) -> Tensor:
        """The tensor with each element of `src`, or one `value`, written where `index` says
        along `dim`."""
    def scatter_add(self, dim: builtins.int, index: Tensor, src: Tensor) -> Tensor:
        """The tensor with each element of `src` added where `index` says along `dim`."""
    def scatter_reduce(
        self,
        dim: builtins.int,
        index: Tensor,
        src: Tensor,
        reduce: str,
        include_self: builtins.bool = True,
    ) -> Tensor:
        """`scatter` that combines the elements which meet: by sum, prod, mean, amax or amin."""
    def select(self, dim: builtins.int, index: builtins.int) -> Tensor:
        """The view of one index of `dim`."""
    def sigmoid(self) -> Tensor:
        """`1 / (1 + exp(-input))`"""
    def sign(self) -> Tensor:
        """The sign of each element."""
    def sin(self) -> Tensor:
        """The sine of each element."""
    def sinh(self) -> Tensor:
        """The hyperbolic sine of each element."""
    def slice(
        self,
        dim: builtins.int = 0,
        start: builtins.int | None = None,
        end: builtins.int | None = None,
        step: builtins.int = 1,
    ) -> Tensor:
        """The view of a range of `dim`, which is what indexing with a slice gives."""
    def slice_add_(
        self,
        src: Tensor | builtins.float,
        dim: builtins.int = 0,
        start: builtins.int | None = None,
        end: builtins.int | None = None,
        step: builtins.int = 1,
    ) -> Tensor:
        """Adds `src` to a slice, in time that depends on the slice alone."""
    def slice_scatter(
        self,
        src: Tensor,
        dim: builtins.int = 0,
        start: builtins.int | None = None,
        end: builtins.int | None = None,
        step: builtins.int = 1,
    ) -> Tensor:
        """The tensor with a slice replaced by `src`."""
    def slice_scatter_(
        self,
        src: Tensor | builtins.float,
        dim: builtins.int = 0,
        start: builtins.int | None = None,
        end: builtins.int | None = None,
        step: builtins.int = 1,
    ) -> Tensor:
        """Replaces a slice by `src`, in time that depends on the slice alone."""
    def softmax(self, dim: builtins.int, dtype: _DType | None = None) -> Tensor:
        """The exponentials along `dim`, scaled to add up to one."""
    def sort(
        self,
        dim: builtins.int = -1,
        descending: builtins.bool = False,
        stable: builtins.bool = False,
    ) -> _Indexed:
        """The elements in order along `dim`, and their indices. The sort is always stable."""
    def split(
        self, split_size_or_sections: builtins.int | Sequence[builtins.int], dim: builtins.int = 0
    ) -> Sequence[Tensor]:
        """Views of one size, or of a list of sizes, along `dim`."""
    def sqrt(self) -> Tensor:
        """The square root of each element."""
    def square(self) -> Tensor:
        """The square of each element."""
    def squeeze(self, dim: builtins.int | Sequence[builtins.int] | None = None) -> Tensor:
        """The view without dimensions of size 1: those among `dim`, or all."""
    def std(
        self,
        dim: builtins.int | Sequence[builtins.int] | None = None,
        unbiased: builtins.bool = True,
        keepdim: builtins.bool = False,
        correction: builtins.float | None = None,
    ) -> Tensor:
        """The standard deviation over `dim`, or over all elements."""
    def stft(
        self,
        n_fft: builtins.int,
        hop_length: builtins.int | None = None,
        win_length: builtins.int | None = None,
        window: Tensor | None = None,
        center: builtins.bool = True,
        pad_mode: str = "reflect",
        normalized: builtins.bool = False,
        return_complex: builtins.bool = False,
    ) -> Tensor:
        """The spectra of overlapping frames, as (..., bins, frames, 2)."""
    def sub(self, other: Tensor | builtins.float, alpha: builtins.float = 1) -> Tensor:
        """`input - alpha * other`"""
    def sub_(self, other: Tensor | builtins.float, alpha: builtins.float = 1) -> Tensor:
        """Subtracts `alpha * other`."""
    def subtract(self, other: Tensor | builtins.float, alpha: builtins.float = 1) -> Tensor:
        """`input - alpha * other`"""
    def sum(
        self,
        dim: builtins.int | Sequence[builtins.int] | None = None,
        keepdim: builtins.bool = False,
        dtype: _DType | None = None,
    ) -> Tensor:
        """The sum over `dim`, or over all elements."""
    def swapaxes(self, dim0: builtins.int, dim1: builtins.int) -> Tensor:
        """The view with two dimensions swapped."""
    def t(self) -> Tensor:
        """The transpose of a matrix."""
    def tan(self) -> Tensor:
        """The tangent of each element."""
    def tanh(self) -> Tensor:
        """The hyperbolic tangent of each element."""
    def to(
        self,
        device: _DType | str | Tensor | None = None,
        dtype: _DType | None = None,
        non_blocking: builtins.bool = False,
        copy: builtins.bool = False,
        memory_format: str | None = None,
    ) -> Tensor:
        """The tensor in another dtype, on another device, or like another tensor."""
    def topk(
        self,
        k: builtins.int,
        dim: builtins.int = -1,
        largest: builtins.bool = True,
        sorted: builtins.bool = True,
    ) -> _Indexed:
        """The `k` largest or smallest elements along `dim`, always in order, and their indices."""
    def transpose(self, dim0: builtins.int, dim1: builtins.int) -> Tensor:
        """The view with two dimensions swapped."""
    def tril(self, diagonal: builtins.int = 0) -> Tensor:
        """The matrices with zeros above a diagonal."""
    def triu(self, diagonal: builtins.int = 0) -> Tensor:
        """The matrices with zeros below a diagonal."""
    def true_divide(
        self, other: Tensor | builtins.float, rounding_mode: str | None = None
    ) -> Tensor:
        """`input / other`, in floats unless the quotient is rounded."""
    def unbind(self, dim: builtins.int = 0) -> Sequence[Tensor]:
        """A view of each index of `dim`."""
    def unsqueeze(self, dim: builtins.int) -> Tensor:
        """The view with a new dimension of size 1."""
    def var(
        self,
        dim: builtins.int | Sequence[builtins.int] | None = None,
        unbiased: builtins.bool = True,
        keepdim: builtins.bool = False,
        correction: builtins.float | None = None,
    ) -> Tensor:
        """The variance over `dim`, or over all elements."""
    def view(self, *shape: builtins.int | Sequence[builtins.int]) -> Tensor:
        """`reshape`, which copies where PyTorch's `view` would raise an error."""
    def where(self, condition: Tensor, other: Tensor | builtins.float) -> Tensor:
        """This tensor where `condition` holds, and `other` elsewhere."""
    def zero_(self) -> Tensor:
        """Sets every element to zero."""

def abs(input: Tensor) -> Tensor:
    """The magnitude of each element."""

def acos(input: Tensor) -> Tensor:
    """The arccosine of each element."""

def acosh(input: Tensor) -> Tensor:
    """The inverse hyperbolic cosine of each element."""

def add(
    input: Tensor | builtins.float, other: Tensor | builtins.float, alpha: builtins.float = 1
) -> Tensor:
    """`input + alpha * other`"""

def all(
    input: Tensor,
    dim: builtins.int | Sequence[builtins.int] | None = None,
    keepdim: builtins.bool = False,
) -> Tensor:
    """Whether no element over `dim` is zero."""

def amax(
    input: Tensor,
    dim: builtins.int | Sequence[builtins.int] | None = None,
    keepdim: builtins.bool = False,
) -> Tensor:
    """The largest element over `dim`. Ties share the gradient."""

def amin(
    input: Tensor,
    dim: builtins.int | Sequence[builtins.int] | None = None,
    keepdim: builtins.bool = False,
) -> Tensor:
    """The smallest element over `dim`. Ties share the gradient."""

def any(
    input: Tensor,
    dim: builtins.int | Sequence[builtins.int] | None = None,
    keepdim: builtins.bool = False,
) -> Tensor:
    """Whether any element over `dim` is not zero."""

def arange(
    start: Tensor | builtins.float | None = None,
    end: Tensor | builtins.float | None = None,
    step: Tensor | builtins.float = 1,
    dtype: _DType | None = None,
    device: str | None = None,
    requires_grad: builtins.bool = False,
) -> Tensor:
    """The numbers from `start`, or 0, up to but without `end`."""

def argmax(
    input: Tensor, dim: builtins.int | None = None, keepdim: builtins.bool = False
) -> Tensor:
    """The index of the first largest element along `dim`, or among all."""

def argmin(
    input: Tensor, dim: builtins.int | None = None, keepdim: builtins.bool = False
) -> Tensor:
    """The index of the first smallest element along `dim`, or among all."""

def argsort(
    input: Tensor,
    dim: builtins.int = -1,
    descending: builtins.bool = False,
    stable: builtins.bool = False,
) -> Tensor:
    """The indices of `sort`."""

def asin(input: Tensor) -> Tensor:
    """The arcsine of each element."""

def asinh(input: Tensor) -> Tensor:
    """The inverse hyperbolic sine of each element."""

def atan(input: Tensor) -> Tensor:
    """The arctangent of each element."""

def atanh(input: Tensor) -> Tensor:
    """The inverse hyperbolic tangent of each element."""

def bitwise_and(input: Tensor | builtins.float, other: Tensor | builtins.float) -> Tensor:
    """`input & other`"""

def bitwise_left_shift(input: Tensor | builtins.float, other: Tensor | builtins.float) -> Tensor:
    """`input << other`"""

def bitwise_not(input: Tensor) -> Tensor:
    """`~input`"""

def bitwise_or(input: Tensor | builtins.float, other: Tensor | builtins.float) -> Tensor:
    """`input | other`"""

def bitwise_right_shift(input: Tensor | builtins.float, other: Tensor | builtins.float) -> Tensor:
    """`input >> other`"""

def bitwise_xor(input: Tensor | builtins.float, other: Tensor | builtins.float) -> Tensor:
    """`input ^ other`"""

def cat(tensors: Sequence[Tensor], dim: builtins.int = 0) -> Tensor:
    """The tensors one after the other along `dim`."""

def ceil(input: Tensor) -> Tensor:
    """Each element rounded up."""

def chunk(input: Tensor, chunks: builtins.int, dim: builtins.int = 0) -> Sequence[Tensor]:
    """At most `chunks` views along `dim`."""

def clamp(
    input: Tensor,
    min: Tensor | builtins.float | None = None,
    max: Tensor | builtins.float | None = None,
) -> Tensor:
    """Each element held between `min` and `max`."""

def clone(input: Tensor, memory_format: str | None = None) -> Tensor:
    """The elements in memory of their own."""

def cos(input: Tensor) -> Tensor:
    """The cosine of each element."""

def cosh(input: Tensor) -> Tensor:
    """The hyperbolic cosine of each element."""

def cosine_similarity(
    x1: Tensor, x2: Tensor, dim: builtins.int = 1, eps: builtins.float = 1e-8
) -> Tensor:
    """The cosine of the angle between the lines along `dim`."""

def cumprod(input: Tensor, dim: builtins.int, dtype: _DType | None = None) -> Tensor:
    """The running product along `dim`."""

def cumsum(input: Tensor, dim: builtins.int, dtype: _DType | None = None) -> Tensor:
    """The running sum along `dim`."""

def det(input: Tensor) -> Tensor:
    """The determinant of each square matrix in the last two dimensions."""

def detach(input: Tensor) -> Tensor:
    """The same elements, untracked."""

def diagonal(
    input: Tensor, offset: builtins.int = 0, dim1: builtins.int = 0, dim2: builtins.int = 1
) -> Tensor:
    """The view of a diagonal of two dimensions, as the last dimension."""

def div(
    input: Tensor | builtins.float, other: Tensor | builtins.float, rounding_mode: str | None = None
) -> Tensor:
    """`input / other`, in floats unless the quotient is rounded."""

def einsum(equation: str, *operands: Tensor | Sequence[Tensor]) -> Tensor:
    """Sums products of the operands' elements, as an equation such as `ij,jk->ik` says."""

def empty(
    *size: builtins.int | Sequence[builtins.int],
    dtype: _DType | None = None,
    device: str | None = None,
    requires_grad: builtins.bool = False,
) -> Tensor:
    """A tensor whose elements are yet to be written. They are zeros."""

def empty_like(
    input: Tensor,
    dtype: _DType | None = None,
    device: str | None = None,
    requires_grad: builtins.bool = False,
) -> Tensor:
    """An `empty` tensor of the shape of `input`."""

def eq(input: Tensor, other: Tensor | builtins.float) -> Tensor:
    """`input == other`"""

def erf(input: Tensor) -> Tensor:
    """The error function of each element."""

def exp(input: Tensor) -> Tensor:
    """The exponential of each element."""

def expm1(input: Tensor) -> Tensor:
    """`exp(input) - 1`"""

def eye(
    n: builtins.int,
    m: builtins.int | None = None,
    dtype: _DType | None = None,
    device: str | None = None,
    requires_grad: builtins.bool = False,
) -> Tensor:
    """The identity matrix, with `n` rows and `m` columns."""

def flatten(input: Tensor, start_dim: builtins.int = 0, end_dim: builtins.int = -1) -> Tensor:
    """The dimensions from `start_dim` to `end_dim` as one."""

def flip(input: Tensor, *dims: builtins.int | Sequence[builtins.int]) -> Tensor:
    """The elements in reverse order along `dims`."""

def floor(input: Tensor) -> Tensor:
    """Each element rounded down."""

def floor_divide(input: Tensor | builtins.float, other: Tensor | builtins.float) -> Tensor:
    """`input // other`"""

def fmod(input: Tensor, other: Tensor | builtins.float) -> Tensor:
    """What a division toward zero leaves over."""

def full(
    size: Sequence[builtins.int],
    fill_value: Tensor | builtins.float,
    dtype: _DType | None = None,
    device: str | None = None,
    requires_grad: builtins.bool = False,
) -> Tensor:
    """A tensor with one value throughout."""

def full_like(
    input: Tensor,
    fill_value: Tensor | builtins.float,
    dtype: _DType | None = None,
    device: str | None = None,
    requires_grad: builtins.bool = False,
) -> Tensor:
    """One value throughout, in the shape of `input`."""

def gather(input: Tensor, dim: builtins.int, index: Tensor) -> Tensor:
    """The elements that `index` names along `dim`."""

def ge(input: Tensor, other: Tensor | builtins.float) -> Tensor:
    """`input >= other`"""

def get_device_name(device: str) -> str:
    """What hardware a device is."""

def gt(input: Tensor, other: Tensor | builtins.float) -> Tensor:
    """`input > other`"""

def hann_window(
    window_length: builtins.int,
    periodic: builtins.bool = True,
    dtype: _DType | None = None,
    device: str | None = None,
    requires_grad: builtins.bool = False,
) -> Tensor:
    """The Hann window."""

def index_add(
    input: Tensor,
    dim: builtins.int,
    index: Tensor,
    source: Tensor,
    alpha: Tensor | builtins.float | None = None,
) -> Tensor:
    """The tensor with each slice of `alpha * source` added where the vector `index` says."""

def index_select(input: Tensor, dim: builtins.int, index: Tensor) -> Tensor:
    """The slices along `dim` that the vector `index` names."""

def isfinite(input: Tensor) -> Tensor:
    """Whether each element is neither infinite nor NaN."""

def isnan(input: Tensor) -> Tensor:
    """Whether each element is NaN."""

def istft(
    input: Tensor,
    n_fft: builtins.int,
    hop_length: builtins.int | None = None,
    win_length: builtins.int | None = None,
    window: Tensor | None = None,
    center: builtins.bool = True,
    normalized: builtins.bool = False,
    length: builtins.int | None = None,
) -> Tensor:
    """The inverse of `stft`."""

def le(input: Tensor, other: Tensor | builtins.float) -> Tensor:
    """`input <= other`"""

def linspace(
    start: builtins.float,
    end: builtins.float,
    steps: builtins.int,
    dtype: _DType | None = None,
    device: str | None = None,
    requires_grad: builtins.bool = False,
) -> Tensor:
    """Evenly spaced numbers from `start` to `end`, both included."""

def log(input: Tensor) -> Tensor:
    """The natural logarithm of each element."""

def log1p(input: Tensor) -> Tensor:
    """`log(1 + input)`"""

def log_softmax(input: Tensor, dim: builtins.int, dtype: _DType | None = None) -> Tensor:
    """The logarithm of the softmax along `dim`."""

def logcumsumexp(input: Tensor, dim: builtins.int) -> Tensor:
    """The logarithm of the running sum of the exponentials along `dim`."""

def logical_and(input: Tensor, other: Tensor) -> Tensor:
    """Whether both of each pair are not zero."""

def logical_not(input: Tensor) -> Tensor:
    """Whether each element is zero."""

def logical_or(input: Tensor, other: Tensor) -> Tensor:
    """Whether either of each pair is not zero."""

def logical_xor(input: Tensor, other: Tensor) -> Tensor:
    """Whether exactly one of each pair is not zero."""

def logsumexp(
    input: Tensor, dim: builtins.int | Sequence[builtins.int] | None, keepdim: builtins.bool = False
) -> Tensor:
    """The logarithm of the sum of the exponentials over `dim`."""

def lt(input: Tensor, other: Tensor | builtins.float) -> Tensor:
    """`input < other`"""

def masked_fill(input: Tensor, mask: Tensor, value: Tensor | builtins.float) -> Tensor:
    """The tensor with `value` wherever `mask` holds."""

def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """The elements where `mask` holds, as a vector."""

def matmul(input: Tensor, other: Tensor) -> Tensor:
    """The matrix product over the last two dimensions; those before them broadcast."""

def max(
    input: Tensor, dim: builtins.int | Tensor | None = None, keepdim: builtins.bool = False
) -> Any:
    """The largest element; the values and indices along `dim`; or the maximum with a
    tensor."""

def maximum(input: Tensor, other: Tensor | builtins.float) -> Tensor:
    """The larger of each pair, or NaN if either is."""

def mean(
    input: Tensor,
    dim: builtins.int | Sequence[builtins.int] | None = None,
    keepdim: builtins.bool = False,
    dtype: _DType | None = None,
) -> Tensor:
    """The mean over `dim`, or over all elements."""

def meshgrid(*tensors: Tensor | Sequence[Tensor], indexing: str = "ij") -> Sequence[Tensor]:
    """For each vector, a view that runs along its own dimension of the grid that all span."""

def min(
    input: Tensor, dim: builtins.int | Tensor | None = None, keepdim: builtins.bool = False
) -> Any:
    """The smallest element; the values and indices along `dim`; or the minimum with a
    tensor."""

def minimum(input: Tensor, other: Tensor | builtins.float) -> Tensor:
    """The smaller of each pair, or NaN if either is."""

def mul(input: Tensor | builtins.float, other: Tensor | builtins.float) -> Tensor:
    """`input * other`"""

def multinomial(
    input: Tensor,
    num_samples: builtins.int,
    replacement: builtins.bool = False,
    generator: Generator | None = None,
) -> Tensor:
    """Draws indices with chances in proportion to the elements of each row."""

def nan_to_num(
    input: Tensor,
    nan: builtins.float | None = 0.0,
    posinf: builtins.float | None = None,
    neginf: builtins.float | None = None,
) -> Tensor:
    """Each element, with finite numbers for NaN and the infinities."""

def narrow(input: Tensor, dim: builtins.int, start: builtins.int, length: builtins.int) -> Tensor:
    """The view of `length` indices of `dim` from `start` on."""

def ne(input: Tensor, other: Tensor | builtins.float) -> Tensor:
    """`input != other`"""

def neg(input: Tensor) -> Tensor:
    """Each element with the opposite sign."""

def nonzero(input: Tensor, as_tuple: builtins.bool = False) -> Any:
    """The indices of the elements that are not zero: a row for each, or a vector for each
    dimension."""

def norm(
    input: Tensor,
    p: builtins.float | str = "fro",
    dim: builtins.int | Sequence[builtins.int] | None = None,
    keepdim: builtins.bool = False,
    dtype: _DType | None = None,
) -> Tensor:
    """The `p`-norm over `dim`, or over all elements."""

def ones(
    *size: builtins.int | Sequence[builtins.int],
    dtype: _DType | None = None,
    device: str | None = None,
    requires_grad: builtins.bool = False,
) -> Tensor:
    """A tensor of ones."""

def ones_like(
    input: Tensor,
    dtype: _DType | None = None,
    device: str | None = None,
    requires_grad: builtins.bool = False,
) -> Tensor:
    """Ones in the shape of `input`."""

def permute(input: Tensor, *dims: builtins.int | Sequence[builtins.int]) -> Tensor:
    """The view with the dimensions in another order."""

def pow(input: Tensor | builtins.float, exponent: Tensor | builtins.float) -> Tensor:
    """`input ** exponent`"""

def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """Each element, times its channel's slope where it is not positive."""

def prod(
    input: Tensor,
    dim: builtins.int | Sequence[builtins.int] | None = None,
    keepdim: builtins.bool = False,
    dtype: _DType | None = None,
) -> Tensor:
    """The product over `dim`, or over all elements."""

def rand(
    *size: builtins.int | Sequence[builtins.int],
    generator: Generator | None = None,
    dtype: _DType | None = None,
    device: str | None = None,
    requires_grad: builtins.bool = False,
) -> Tensor:
    """Numbers drawn evenly from 0 up to but without 1."""

def rand_like(
    input: Tensor,
    dtype: _DType | None = None,
    device: str | None = None,
    requires_grad: builtins.bool = False,
) -> Tensor:
    """`rand` in the shape of `input`."""

def randint(
    low: builtins.int | None = None,
    high: builtins.int | Sequence[builtins.int] | None = None,
    size: Sequence[builtins.int] | None = None,
    generator: Generator | None = None,
    dtype: _DType | None = None,
    device: str | None = None,
    requires_grad: builtins.bool = False,
) -> Tensor:
    """Integers drawn evenly from `low`, or 0, up to but without `high`."""

def randint_like(
    input: Tensor,
    low: builtins.int | None = None,
    high: builtins.int | None = None,
    dtype: _DType | None = None,
    device: str | None = None,
    requires_grad: builtins.bool = False,
) -> Tensor:
    """`randint` in the shape of `input`."""

def randn(
    *size: builtins.int | Sequence[builtins.int],
    generator: Generator | None = None,
    dtype: _DType | None = None,
    device: str | None = None,
    requires_grad: builtins.bool = False,
) -> Tensor:
    """Normal numbers with mean 0 and variance 1."""

def randn_like(
    input: Tensor,
    dtype: _DType | None = None,
    device: str | None = None,
    requires_grad: builtins.bool = False,
) -> Tensor:
    """`randn` in the shape of `input`."""

def randperm(
    n: builtins.int,
    generator: Generator | None = None,
    dtype: _DType | None = None,
    device: str | None = None,
    requires_grad: builtins.bool = False,
) -> Tensor:
    """The numbers below `n` in a random order."""

def reciprocal(input: Tensor) -> Tensor:
    """`1 / input`"""

def relu(input: Tensor, inplace: builtins.bool = False) -> Tensor:
    """Each element, or 0 where it is negative."""

def relu_(input: Tensor) -> Tensor:
    """`relu` in place."""

def remainder(input: Tensor | builtins.float, other: Tensor | builtins.float) -> Tensor:
    """`input % other`"""

def repeat_interleave(
    input: Tensor, repeats: builtins.int | Tensor, dim: builtins.int | None = None
) -> Tensor:
    """Each slice of `dim`, or each element, so many times in a row."""

def reshape(input: Tensor, *shape: builtins.int | Sequence[builtins.int]) -> Tensor:
    """The elements in another shape. One size may be -1."""

def roll(
    input: Tensor,
    shifts: builtins.int | Sequence[builtins.int],
    dims: builtins.int | Sequence[builtins.int] | None = None,
) -> Tensor:
    """The elements moved along `dims`, or in row-major order, and wrapped around."""

def round(input: Tensor, decimals: builtins.int = 0) -> Tensor:
    """Each element rounded to so many decimals, or to the even one of two."""

def rsqrt(input: Tensor) -> Tensor:
    """`1 / sqrt(input)`"""

def scatter(
    input: Tensor,
    dim: builtins.int,
    index: Tensor,
    src: Tensor | builtins.float | None = None,
    value: Tensor | builtins.float | None = None,
) -> Tensor:
    """The tensor with each element of `src`, or one `value`, written where `index` says
    along `dim`."""

def scatter_add(input: Tensor, dim: builtins.int, index: Tensor, src: Tensor) -> Tensor:
    """The tensor with each element of `src` added where `index` says along `dim`."""

def scatter_reduce(
    input: Tensor,
    dim: builtins.int,
    index: Tensor,
    src: Tensor,
    reduce: str,
    include_self: builtins.bool = True,
) -> Tensor:
    """`scatter` that combines the elements which meet: by sum, prod, mean, amax or amin."""

def select(input: Tensor, dim: builtins.int, index: builtins.int) -> Tensor:
    """The view of one index of `dim`."""

def sigmoid(input: Tensor) -> Tensor:
    """`1 / (1 + exp(-input))`"""

def sign(input: Tensor) -> Tensor:
    """The sign of each element."""

def sin(input: Tensor) -> Tensor:
    """The sine of each element."""

def sinh(input: Tensor) -> Tensor:
    """The hyperbolic sine of each element."""

def slice(
    input: Tensor,
    dim: builtins.int = 0,
    start: builtins.int | None = None,
    end: builtins.int | None = None,
    step: builtins.int = 1,
) -> Tensor:
    """The view of a range of `dim`, which is what indexing with a slice gives."""

def slice_scatter(
    input: Tensor,
    src: Tensor,
    dim: builtins.int = 0,
    start: builtins.int | None = None,
    end: builtins.int | None = None,
    step: builtins.int = 1,
) -> Tensor:
    """The tensor with a slice replaced by `src`."""

def softmax(input: Tensor, dim: builtins.int, dtype: _DType | None = None) -> Tensor:
    """The exponentials along `dim`, scaled to add up to one."""

def sort(
    input: Tensor,
    dim: builtins.int = -1,
    descending: builtins.bool = False,
    stable: builtins.bool = False,
) -> _Indexed:
    """The elements in order along `dim`, and their indices. The sort is always stable."""

def split(
    input: Tensor,
    split_size_or_sections: builtins.int | Sequence[builtins.int],
    dim: builtins.int = 0,
) -> Sequence[Tensor]:
    """Views of one size, or of a list of sizes, along `dim`."""

def sqrt(input: Tensor) -> Tensor:
    """The square root of each element."""

def square(input: Tensor) -> Tensor:
    """The square of each element."""

def squeeze(input: Tensor, dim: builtins.int | Sequence[builtins.int] | None = None) -> Tensor:
    """The view without dimensions of size 1: those among `dim`, or all."""

def stack(tensors: Sequence[Tensor], dim: builtins.int = 0) -> Tensor:
    """Tensors of one shape, along a new dimension."""

def std(
    input: Tensor,
    dim: builtins.int | Sequence[builtins.int] | None = None,
    unbiased: builtins.bool = True,
    keepdim: builtins.bool = False,
    correction: builtins.float | None = None,
) -> Tensor:
    """The standard deviation over `dim`, or over all elements."""

def stft(
    input: Tensor,
    n_fft: builtins.int,
    hop_length: builtins.int | None = None,
    win_length: builtins.int | None = None,
    window: Tensor | None = None,
    center: builtins.bool = True,
    pad_mode: str = "reflect",
    normalized: builtins.bool = False,
    return_complex: builtins.bool = False,
) -> Tensor:
    """The spectra of overlapping frames, as (..., bins, frames, 2)."""

def sub(
    input: Tensor | builtins.float, other: Tensor | builtins.float, alpha: builtins.float = 1
) -> Tensor:
    """`input - alpha * other`"""

def sum(
    input: Tensor,
    dim: builtins.int | Sequence[builtins.int] | None = None,
    keepdim: builtins.bool = False,
    dtype: _DType | None = None,
) -> Tensor:
    """The sum over `dim`, or over all elements."""

def synchronize(device: str) -> None:
    """Waits for the work that a device has queued. Reading a tensor does that too."""

def t(input: Tensor) -> Tensor:
    """The transpose of a matrix."""

def tan(input: Tensor) -> Tensor:
    """The tangent of each element."""

def tanh(input: Tensor) -> Tensor:
    """The hyperbolic tangent of each element."""

def topk(
    input: Tensor,
    k: builtins.int,
    dim: builtins.int = -1,
    largest: builtins.bool = True,
    sorted: builtins.bool = True,
) -> _Indexed:
    """The `k` largest or smallest elements along `dim`, always in order, and their indices."""

def transpose(input: Tensor, dim0: builtins.int, dim1: builtins.int) -> Tensor:
    """The view with two dimensions swapped."""

def tril(input: Tensor, diagonal: builtins.int = 0) -> Tensor:
    """The matrices with zeros above a diagonal."""

def triu(input: Tensor, diagonal: builtins.int = 0) -> Tensor:
    """The matrices with zeros below a diagonal."""

def unbind(input: Tensor, dim: builtins.int = 0) -> Sequence[Tensor]:
    """A view of each index of `dim`."""

def unsqueeze(input: Tensor, dim: builtins.int) -> Tensor:
    """The view with a new dimension of size 1."""

def var(
    input: Tensor,
    dim: builtins.int | Sequence[builtins.int] | None = None,
    unbiased: builtins.bool = True,
    keepdim: builtins.bool = False,
    correction: builtins.float | None = None,
) -> Tensor:
    """The variance over `dim`, or over all elements."""

def where(
    condition: Tensor, input: Tensor | builtins.float, other: Tensor | builtins.float
) -> Tensor:
    """`input` where `condition` holds, and `other` elsewhere."""

def zeros(
    *size: builtins.int | Sequence[builtins.int],
    dtype: _DType | None = None,
    device: str | None = None,
    requires_grad: builtins.bool = False,
) -> Tensor:
    """A tensor of zeros."""

def zeros_like(
    input: Tensor,
    dtype: _DType | None = None,
    device: str | None = None,
    requires_grad: builtins.bool = False,
) -> Tensor:
    """Zeros in the shape of `input`."""

__all__ = [
    "Generator",
    "Profiler",
    "Tensor",
    "__version__",
    "abs",
    "acos",
    "acosh",
    "add",
    "all",
    "amax",
    "amin",
    "any",
    "arange",
    "argmax",
    "argmin",
    "argsort",
    "asin",
    "asinh",
    "atan",
    "atanh",
    "bfloat16",
    "bitwise_and",
    "bitwise_left_shift",
    "bitwise_not",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "bool",
    "cat",
    "ceil",
    "chunk",
    "clamp",
    "clone",
    "cos",
    "cosh",
    "cosine_similarity",
    "cumprod",
    "cumsum",
    "det",
    "detach",
    "diagonal",
    "div",
    "double",
    "dtype",
    "einsum",
    "empty",
    "empty_cache",
    "empty_like",
    "eq",
    "erf",
    "exp",
    "expm1",
    "eye",
    "flatten",
    "flip",
    "float16",
    "float32",
    "float64",
    "floor",
    "floor_divide",
    "fmod",
    "full",
    "full_like",
    "gather",
    "ge",
    "get_device_name",
    "get_num_threads",
    "gt",
    "half",
    "hann_window",
    "index_add",
    "index_select",
    "int32",
    "int64",
    "is_grad_enabled",
    "isfinite",
    "isnan",
    "istft",
    "le",
    "linspace",
    "log",
    "log1p",
    "log_softmax",
    "logcumsumexp",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "logsumexp",
    "long",
    "lt",
    "manual_seed",
    "masked_fill",
    "masked_select",
    "matmul",
    "max",
    "maximum",
    "mean",
    "meshgrid",
    "min",
    "minimum",
    "mul",
    "multinomial",
    "nan_to_num",
    "narrow",
    "ne",
    "neg",
    "nonzero",
    "norm",
    "ones",
    "ones_like",
    "permute",
    "pow",
    "prelu",
    "prod",
    "rand",
    "rand_like",
    "randint",
    "randint_like",
    "randn",
    "randn_like",
    "randperm",
    "reciprocal",
    "relu",
    "relu_",
    "remainder",
    "repeat_interleave",
    "reshape",
    "roll",
    "round",
    "rsqrt",
    "scatter",
    "scatter_add",
    "scatter_reduce",
    "select",
    "set_direct_conv",
    "set_num_threads",
    "sigmoid",
    "sign",
    "sin",
    "sinh",
    "slice",
    "slice_scatter",
    "softmax",
    "sort",
    "split",
    "sqrt",
    "square",
    "squeeze",
    "stack",
    "std",
    "stft",
    "sub",
    "sum",
    "synchronize",
    "t",
    "tan",
    "tanh",
    "topk",
    "transpose",
    "tril",
    "triu",
    "uint8",
    "unbind",
    "unsqueeze",
    "var",
    "where",
    "zeros",
    "zeros_like",
]
