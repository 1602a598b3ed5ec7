use std::convert::Infallible;

use faltung::{Create, DType, Device, Result, Tensor};

use super::{choice, invalid};
use crate::operation::table;
use crate::value::{Either, Operand, Random, Variadic};

/// Adds the parameters that all these functions end with. The body gets them as [`Options`].
macro_rules! creators {
    ($($(#[doc = $doc:literal])+
       $name:ident($($parameter:ident: $type:ty $(= $default:expr)?),*) => $body:expr;)*
     others $($others:tt)*) => {
        table! {
            Function [Top] {$(
                $(#[doc = $doc])+
                $name($($parameter: $type $(= $default)?,)* dtype: Option<DType> = None,
                    device: Option<&str> = None, requires_grad: bool = false)
                    => create(Options { dtype, device: device.map(str::parse).transpose()? },
                        requires_grad, $body);
            )*}
            $($others)*
        }
    };
}

creators! {
    /// A tensor whose elements are yet to be written. They are zeros.
    empty(size: Variadic<usize>) => |options| Tensor::zeros_with(size.0, options.plain());
    /// An `empty` tensor of the shape of `input`.
    empty_like(input: &Tensor) => |options| options.convert(&input.zeros_like()?);
    /// A tensor of zeros.
    zeros(size: Variadic<usize>) => |options| Tensor::zeros_with(size.0, options.plain());
    /// A tensor of ones.
    ones(size: Variadic<usize>) => |options| Tensor::ones_with(size.0, options.plain());
    /// A tensor with one value throughout.
    full(size: Vec<usize>, fill_value: Operand)
        => |options| Tensor::full_with(size, fill_value, options.plain());
    /// The identity matrix, with `n` rows and `m` columns.
    eye(n: usize, m: Option<usize> = None)
        => |options| Tensor::eye_with(n, m.unwrap_or(n), options.plain());
    /// The numbers from `start`, or 0, up to but without `end`.
    arange(start: Option<Operand> = None, end: Option<Operand> = None, step: Operand = 1)
        => |options| match (start, end) {
        (Some(start), Some(end)) => Tensor::arange_with(start, end, step, options.plain()),
        (Some(end), None) | (None, Some(end)) => Tensor::arange_with(0, end, step, options.plain()),
        (None, None) => invalid("end is missing".into()),
    };
    /// Evenly spaced numbers from `start` to `end`, both included.
    linspace(start: f64, end: f64, steps: usize)
        => |options| Tensor::linspace_with(start, end, steps, options.plain());
    /// The Hann window.
    hann_window(window_length: usize, periodic: bool = true)
        => |options| Tensor::hann_window_with(window_length, periodic, options.plain());
    /// Numbers drawn evenly from 0 up to but without 1.
    rand(size: Variadic<usize>, generator: Random = None)
        => |options| Tensor::rand_with(size.0, options.plain());
    /// Normal numbers with mean 0 and variance 1.
    randn(size: Variadic<usize>, generator: Random = None)
        => |options| Tensor::randn_with(size.0, options.plain());
    /// Integers drawn evenly from `low`, or 0, up to but without `high`.
    randint(low: Option<i64> = None, high: Option<Either<i64, Vec<usize>>> = None,
        size: Option<Vec<usize>> = None, generator: Random = None) => |options| {
        let (low, high, size) = match (low, high, size) {
            (Some(high), Some(Either::Right(size)), None) | (Some(high), None, Some(size))
                => (0, high, size),
            (low, Some(Either::Left(high)), Some(size)) => (low.unwrap_or(0), high, size),
            _ => return invalid("it takes (high, size) or (low, high, size)".into()),
        };
        Tensor::randint_with(low, high, size, options.plain())
    };
    /// The numbers below `n` in a random order.
    randperm(n: usize, generator: Random = None)
        => |options| options.convert(&Tensor::randperm(n)?);
    /// Zeros in the shape of `input`.
    zeros_like(input: &Tensor) => |options| options.convert(&input.zeros_like()?);
    /// Ones in the shape of `input`.
    ones_like(input: &Tensor) => |options| options.convert(&input.ones_like()?);
    /// One value throughout, in the shape of `input`.
    full_like(input: &Tensor, fill_value: Operand)
        => |options| Tensor::full_with(input.shape(), fill_value, options.like(input));
    /// `rand` in the shape of `input`.
    rand_like(input: &Tensor) => |options| Tensor::rand_with(input.shape(), options.like(input));
    /// `randn` in the shape of `input`.
    randn_like(input: &Tensor) => |options| Tensor::randn_with(input.shape(), options.like(input));
    /// `randint` in the shape of `input`.
    randint_like(input: &Tensor, low: Option<i64> = None, high: Option<i64> = None)
        => |options| match high.or(low) {
        Some(end)
            => Tensor::randint_with(high.and(low).unwrap_or(0), end, input.shape(),
                options.like(input)),
        None => invalid("high is missing".into()),
    };

    others
    Function [Top, Method] {
        /// Draws indices with chances in proportion to the elements of each row.
        multinomial(input: &Tensor, num_samples: usize, replacement: bool = false,
            generator: Random = None) => input.multinomial(num_samples, replacement);
    }
    Function [Top] {
        /// Waits for the work that a device has queued. Reading a tensor does that too.
        synchronize(device: &str) -> Option<Infallible>
            => device.parse::<Device>()?.synchronize().map(|()| None);
        /// What hardware a device is.
        get_device_name(device: &str) -> String => Ok(device.parse::<Device>()?.description());
    }
    Function [Top] {
        /// For each vector, a view that runs along its own dimension of the grid that all span.
        meshgrid(tensors: Variadic<&Tensor>, indexing: &str = "ij") -> Vec<Tensor> => {
            let swapped = choice("indexing", indexing, &[("ij", false), ("xy", true)])?
                && tensors.0.len() > 1;
            Tensor::meshgrid(&tensors.0)?.iter().map(|grid| grid.transpose(0, swapped.into()))
                .collect()
        };
    }
    Convert [Method] {
        /// The tensor in another dtype, on another device, or like another tensor.
        to(input: &Tensor, device: Option<Either<Either<DType, &str>, &Tensor>> = None,
            dtype: Option<DType> = None, non_blocking: bool = false, copy: bool = false,
            memory_format: Option<&str> = None) => {
            let (first, device) = match device {
                Some(Either::Left(Either::Left(dtype))) => (Some(dtype), None),
                Some(Either::Left(Either::Right(device))) => (None, Some(device.parse()?)),
                Some(Either::Right(other)) => (Some(other.dtype()), Some(other.device())),
                None => (None, None),
            };
            let result = Options { dtype: dtype.or(first), device }.convert(input)?;
            if copy { result.deep_clone() } else { Ok(result) }
        };
        /// The tensor in main memory.
        cpu(input: &Tensor) => input.to_device(Device::cpu());
        /// The tensor as float16.
        half(input: &Tensor) => input.to_dtype(DType::F16);
        /// The tensor as bfloat16.
        bfloat16(input: &Tensor) => input.to_dtype(DType::BF16);
        /// The tensor as float32.
        float(input: &Tensor) => input.to_dtype(DType::F32);
        /// The tensor as float64.
        double(input: &Tensor) => input.to_dtype(DType::F64);
        /// The tensor as bool.
        bool(input: &Tensor) => input.to_dtype(DType::Bool);
        /// The tensor as uint8.
        byte(input: &Tensor) => input.to_dtype(DType::U8);
        /// The tensor as int32.
        int(input: &Tensor) => input.to_dtype(DType::I32);
        /// The tensor as int64.
        long(input: &Tensor) => input.to_dtype(DType::I64);
    }
}

struct Options {
    dtype: Option<DType>,
    device: Option<Device>,
}

impl Options {
    fn plain(self) -> Create {
        self.over(Create::new())
    }

    fn like(self, tensor: &Tensor) -> Create {
        self.over(Create::like(tensor))
    }

    fn over(self, defaults: Create) -> Create {
        let options = self.dtype.map_or(defaults, |dtype| defaults.dtype(dtype));
        self.device.map_or(options, |device| options.device(device))
    }

    fn convert(self, tensor: &Tensor) -> Result<Tensor> {
        tensor
            .to_dtype(self.dtype.unwrap_or(tensor.dtype()))?
            .to_device(self.device.unwrap_or(tensor.device()))
    }
}

fn create(
    options: Options,
    requires_grad: bool,
    body: impl FnOnce(Options) -> Result<Tensor>,
) -> Result<Tensor> {
    let tensor = body(options)?;
    if requires_grad { tensor.requires_grad() } else { Ok(tensor) }
}
