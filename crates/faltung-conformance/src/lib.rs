//! The tests that every device of faltung must pass. One line in a file under `tests/` runs them:
//!
//! ```no_run
//! faltung_conformance::suite!(faltung::Device::cpu());
//! ```
//!
//! The expression is evaluated once. Each operation gets strided views in `f32` on the device, and
//! its results and gradients are compared with the CPU's in `f64`, which are in turn held to finite
//! differences. With `suite!(device, no_fallbacks)`, none may fall back to the CPU, except for a
//! few rare kernels: `atan`, `expm1`, running products and operations on bits.

#![forbid(unsafe_code)]

#[doc(hidden)]
pub mod cases;
mod compare;
mod differences;

#[doc(hidden)]
pub use compare::Suite;
use faltung::{DType, Tensor};

/// Defines the tests for a device.
#[macro_export]
macro_rules! suite {
    ($device:expr) => { $crate::suite!(@all $device, true); };
    ($device:expr, no_fallbacks) => { $crate::suite!(@all $device, false); };
    (@all $device:expr, $may_fall_back:literal) => {
        static CONFORMANCE: ::std::sync::LazyLock<$crate::Suite> =
            ::std::sync::LazyLock::new(|| $crate::Suite::new($device, $may_fall_back));
        $crate::suite!(@tests
            arithmetic in_place functions_of_one_element powers_of_a_number
            softmax_along_short_long_and_strided_lines views reductions products convolutions
            general_convolutions pooling losses order_and_running_sums indexing
            sequences_and_spectra normalisation custom_operations_and_checkpoints special_values
            integers narrow_floats conversions long_reductions long_lines many_indices
            large_products large_convolutions optimizers bad_indices
            trigonometry bits running_products determinants scatters einsum_and_attention sampling
            boxes
        );
    };
    (@tests $($case:ident)*) => {$(
        #[test]
        fn $case() {
            CONFORMANCE.run($crate::cases::$case);
        }
    )*};
}

/// Normal numbers in `f64` that `f32` holds exactly.
fn randn(shape: &[usize]) -> Tensor {
    Tensor::randn(shape).and_then(|numbers| numbers.to_dtype(DType::F64)).unwrap()
}
