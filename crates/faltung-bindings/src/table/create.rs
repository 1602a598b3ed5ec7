use faltung::{Create, DType, Device, Result, Tensor};

use crate::operation::table;
use crate::value::{Either, Operand, Variadic};

/// Adds the parameters that all these functions end with. The body gets them as a [`Create`].
macro_rules! creators {
    ($($(#[doc = $doc:literal])+ $name:ident($($parameter:ident: $type:ty $(= $default:expr)?),*) => $body:expr;)*
     methods $methods:tt) => {
        table! {
            Function [Top] {$(
                $(#[doc = $doc])+
                $name($($parameter: $type $(= $default)?,)* dtype: Option<DType> = None, device: Option<Device> = None, requires_grad: bool = false)
                    => create(Options { dtype, device }, requires_grad, $body);
            )*}
            View [Method] $methods
        }
    };
}

creators! {
    /// A tensor of zeros.
    zeros(size: Variadic<usize>) => |options| Tensor::zeros_with(size.0, options.plain());
    /// A tensor of ones.
    ones(size: Variadic<usize>) => |options| Tensor::ones_with(size.0, options.plain());
    /// A tensor with one value throughout.
    full(size: Vec<usize>, fill_value: Operand) => |options| Tensor::full_with(size, fill_value, options.plain());
    /// Numbers drawn evenly from 0 up to but without 1.
    rand(size: Variadic<usize>) => |options| Tensor::rand_with(size.0, options.plain());
    /// Normal numbers with mean 0 and variance 1.
    randn(size: Variadic<usize>) => |options| Tensor::randn_with(size.0, options.plain());
    /// Zeros in the shape of `input`.
    zeros_like(input: &Tensor) => |options| Tensor::zeros_with(input.shape(), options.like(input));
    /// Ones in the shape of `input`.
    ones_like(input: &Tensor) => |options| Tensor::ones_with(input.shape(), options.like(input));

    methods {
        /// The tensor in another dtype, on another device, or like another tensor.
        to(input: &Tensor, device: Option<Either<Either<DType, Device>, &Tensor>> = None, dtype: Option<DType> = None) => {
            let (first_dtype, device) = match device {
                Some(Either::Left(Either::Left(dtype))) => (dtype, input.device()),
                Some(Either::Left(Either::Right(device))) => (input.dtype(), device),
                Some(Either::Right(other)) => (other.dtype(), other.device()),
                None => (input.dtype(), input.device()),
            };
            input.to_dtype(dtype.unwrap_or(first_dtype))?.to_device(device)
        };
        /// The tensor in main memory.
        cpu(input: &Tensor) => input.to_device(Device::cpu());
        /// The tensor as float32.
        float(input: &Tensor) => input.to_dtype(DType::F32);
        /// The tensor as float64.
        double(input: &Tensor) => input.to_dtype(DType::F64);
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
}

fn create(
    options: Options,
    requires_grad: bool,
    body: impl FnOnce(Options) -> Result<Tensor>,
) -> Result<Tensor> {
    let tensor = body(options)?;
    if requires_grad { tensor.requires_grad() } else { Ok(tensor) }
}
