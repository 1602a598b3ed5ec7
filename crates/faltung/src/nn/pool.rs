//! Pooling as layers, for a [`Sequential`](super::Sequential).

use faltung_core::Result;

use super::layer;
use crate::{PerAxis, Pool, Tensor};

macro_rules! pooling {
    ($($name:ident: $method:ident($options:ty), $example:literal, $input:literal;)*) => {$(
        #[doc = concat!("[`Tensor::", stringify!($method), "`] as a layer.\n\n```")]
        #[doc = concat!("# use faltung::*;\nlet layer = nn::", stringify!($name), "::new(",
            $example, ");")]
        #[doc = concat!("assert_eq!(layer.forward(&Tensor::ones(", $input, ")?)?.numel(), 3);")]
        #[doc = "# Ok::<(), Error>(())\n```"]
        #[derive(Clone, Debug)]
        pub struct $name($options);

        impl $name {
            /// A layer that gives the operation this argument.
            pub fn new(argument: impl Into<$options>) -> $name {
                $name(argument.into())
            }

            /// Pools `[batch, channel, ..]`. The batch may be left out.
            pub fn forward(&self, input: &Tensor) -> Result<Tensor> {
                input.$method(self.0.clone())
            }
        }

        crate::module!($name { .. });
        layer!(for $name);
    )*};
}

pooling! {
    MaxPool1d: max_pool1d(Pool), "Pool::new(2)", "[1, 3, 2]";
    MaxPool2d: max_pool2d(Pool), "Pool::new(2)", "[1, 3, 2, 2]";
    MaxPool3d: max_pool3d(Pool), "Pool::new(2)", "[1, 3, 2, 2, 2]";
    AvgPool1d: avg_pool1d(Pool), "Pool::new(2)", "[1, 3, 2]";
    AvgPool2d: avg_pool2d(Pool), "Pool::new(2)", "[1, 3, 2, 2]";
    AvgPool3d: avg_pool3d(Pool), "Pool::new(2)", "[1, 3, 2, 2, 2]";
    AdaptiveMaxPool1d: adaptive_max_pool1d(PerAxis), "1", "[1, 3, 5]";
    AdaptiveMaxPool2d: adaptive_max_pool2d(PerAxis), "1", "[1, 3, 5, 5]";
    AdaptiveMaxPool3d: adaptive_max_pool3d(PerAxis), "1", "[1, 3, 5, 5, 5]";
    AdaptiveAvgPool1d: adaptive_avg_pool1d(PerAxis), "1", "[1, 3, 5]";
    AdaptiveAvgPool2d: adaptive_avg_pool2d(PerAxis), "1", "[1, 3, 5, 5]";
    AdaptiveAvgPool3d: adaptive_avg_pool3d(PerAxis), "1", "[1, 3, 5, 5, 5]";
}
