use std::fmt::Display;

use faltung::nn::{ChannelNorm, Convolution, Module, Visitor};
use faltung::{Activation, Conv, Result, Tensor};

/// A convolution and its batch normalisation, which may have been folded into it.
#[derive(Clone, Debug)]
pub(crate) struct ConvNorm<const RANK: usize> {
    pub conv: Convolution<RANK>,
    pub norm: Option<ChannelNorm<RANK>>,
}

impl<const RANK: usize> ConvNorm<RANK> {
    /// Its padding keeps the size.
    pub fn new(channels: [usize; 2], kernel: usize) -> Result<Self> {
        ConvNorm::new_with(channels, kernel, Conv::new().padding(kernel / 2))
    }

    pub fn new_with([inputs, outputs]: [usize; 2], kernel: usize, options: Conv) -> Result<Self> {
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

    /// Visits the convolution under `name`, and the norm under timm's name for it, such as `bn1`.
    pub fn visit_as(&self, name: impl Display, number: usize, visitor: &mut Visitor<'_>) {
        visitor.field(name, &self.conv);
        visitor.field(format_args!("bn{number}"), &self.norm);
    }
}

impl<const RANK: usize> Module for ConvNorm<RANK> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        (&self.conv, &self.norm).visit(visitor);
    }
}
