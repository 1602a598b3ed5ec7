use faltung::nn::{ChannelNorm, Convolution, Module, Visitor};
use faltung::{Activation, Conv, Result, Tensor};

/// A convolution and its batch normalisation, which may have been folded into it.
#[derive(Clone, Debug)]
pub(crate) struct ConvNorm<const RANK: usize> {
    pub conv: Convolution<RANK>,
    pub norm: Option<ChannelNorm<RANK>>,
}

impl<const RANK: usize> ConvNorm<RANK> {
    pub fn new(channels: [usize; 2], kernel: usize, stride: usize) -> Result<Self> {
        ConvNorm::dilated(channels, kernel, stride, 1)
    }

    pub fn dilated(
        [inputs, outputs]: [usize; 2],
        kernel: usize,
        stride: usize,
        dilation: usize,
    ) -> Result<Self> {
        let options = Conv::new().stride(stride).dilation(dilation).padding(kernel / 2 * dilation);
        let conv = Convolution::new(inputs, outputs, kernel, options)?.without_bias();
        Ok(ConvNorm { conv, norm: Some(ChannelNorm::new(outputs)?) })
    }

    /// `activation(norm(conv(input)) + residual)`
    pub fn forward(
        &self,
        input: &Tensor,
        residual: Option<&Tensor>,
        activation: Activation,
    ) -> Result<Tensor> {
        let Some(norm) = &self.norm else {
            return self.conv.forward_fused(input, residual, activation);
        };
        norm.forward_fused(&self.conv.forward(input)?, residual, activation)
    }

    pub fn fold(&mut self) -> Result<()> {
        if let Some(norm) = &self.norm {
            *self = ConvNorm { conv: self.conv.fold_batch_norm(norm)?, norm: None };
        }
        Ok(())
    }

    /// Visits the convolution and the norm under timm's names, such as `conv1` and `bn1`.
    pub fn visit_numbered(&self, number: usize, visitor: &mut Visitor<'_>) {
        visitor.field(format_args!("conv{number}"), &self.conv);
        visitor.field(format_args!("bn{number}"), &self.norm);
    }
}

impl<const RANK: usize> Module for ConvNorm<RANK> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        (&self.conv, &self.norm).visit(visitor);
    }
}
