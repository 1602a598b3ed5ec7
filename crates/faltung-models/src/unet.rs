use faltung::nn::{Convolution, Module};
use faltung::{Activation, Conv, Pool, Result, Tensor};
use faltung_core::ensure;

use crate::conv_norm::ConvNorm;

/// The network of Ronneberger et al. that maps pictures or volumes to others of the same size, with
/// padding and batch normalisation. Name it as [`UNet2d`] or [`UNet3d`].
#[derive(Clone, Debug)]
pub struct UNet<const RANK: usize> {
    down: Vec<[ConvNorm<RANK>; 2]>,
    /// `up[i]` and `merge[i]` lead back to the level of `down[i]`.
    up: Vec<Convolution<RANK, true>>,
    merge: Vec<[ConvNorm<RANK>; 2]>,
    head: Convolution<RANK>,
}

/// A U-Net for `[batch, channel, height, width]`.
pub type UNet2d = UNet<2>;
/// A U-Net for `[batch, channel, depth, height, width]`.
pub type UNet3d = UNet<3>;

faltung::module!(impl[const RANK: usize] UNet<RANK> { down, up, merge, head });

impl<const RANK: usize> UNet<RANK> {
    /// A network with one level for each of the `widths`, which has half the size of the one
    /// before.
    ///
    /// ```
    /// # use faltung::*;
    /// assert!(faltung_models::UNet2d::new(3, 1, &[]).is_err());
    /// # Ok::<(), Error>(())
    /// ```
    pub fn new(in_channels: usize, out_channels: usize, widths: &[usize]) -> Result<Self> {
        ensure!(!widths.is_empty(), Argument, "a U-Net needs at least one width");
        let twice = |inputs, width| {
            Ok([ConvNorm::new([inputs, width], 3)?, ConvNorm::new([width, width], 3)?])
        };
        let inputs = [in_channels].into_iter().chain(widths.iter().copied());
        let up = |pair: &[usize]| Convolution::new(pair[1], pair[0], 2, Conv::new().stride(2));
        Ok(UNet {
            down: inputs
                .zip(widths)
                .map(|(inputs, &width)| twice(inputs, width))
                .collect::<Result<_>>()?,
            up: widths.windows(2).map(up).collect::<Result<_>>()?,
            merge: widths
                .windows(2)
                .map(|pair| twice(2 * pair[0], pair[0]))
                .collect::<Result<_>>()?,
            head: Convolution::new(widths[0], out_channels, 1, Conv::new())?,
        })
    }

    /// Maps `[batch, in_channels, ..]` to `[batch, out_channels, ..]`. The sizes may be odd.
    ///
    /// ```
    /// # use faltung::*;
    /// let net = faltung_models::UNet3d::new(1, 2, &[4, 8])?;
    /// assert_eq!(net.forward(&Tensor::randn([1, 1, 5, 6, 7])?)?.shape(), [1, 2, 5, 6, 7]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.head.forward(&self.level(0, input)?)
    }

    fn level(&self, level: usize, input: &Tensor) -> Result<Tensor> {
        let twice = |[first, second]: &[ConvNorm<RANK>; 2], x: &Tensor| {
            second.forward(&first.forward(x, None, Activation::Relu)?, None, Activation::Relu)
        };
        let skip = twice(&self.down[level], input)?;
        let Some(up) = self.up.get(level) else { return Ok(skip) };
        let pool = [Tensor::max_pool1d, Tensor::max_pool2d, Tensor::max_pool3d][RANK - 1];
        let mut below =
            up.forward(&self.level(level + 1, &pool(&skip, Pool::new(2).ceil_mode(true))?)?)?;
        for dim in 2..RANK as isize + 2 {
            if below.size(dim)? > skip.size(dim)? {
                below = below.narrow(dim, 0, skip.size(dim)?)?;
            }
        }
        twice(&self.merge[level], &Tensor::cat(&[skip, below], 1)?)
    }

    /// A frozen copy that is faster to evaluate, with each batch norm folded into its convolution.
    ///
    /// ```
    /// # use faltung::*;
    /// let (net, x) = (faltung_models::UNet2d::new(1, 1, &[4, 8])?, Tensor::randn([1, 1, 8, 8])?);
    /// nn::Module::eval(&net);
    /// assert!((net.folded()?.forward(&x)? - net.forward(&x)?).abs()?.amax(..)?.item::<f32>()? < 1e-5);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn folded(&self) -> Result<Self> {
        let mut copy = self.snapshot();
        copy.down.iter_mut().chain(&mut copy.merge).flatten().try_for_each(ConvNorm::fold)?;
        copy.freeze();
        Ok(copy)
    }
}
