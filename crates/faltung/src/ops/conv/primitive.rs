//! The three passes over one geometry. The derivatives of each are the other two.

use faltung_core::{
    Array, Backend, Buffer, ConvCall, ConvGeometry, Layout, Map, Pass, PerDim, Result,
};
use smallvec::SmallVec;

use crate::autograd::Record;
use crate::context::is_direct_conv;
use crate::device::dispatch;
use crate::trace::{self, Op};
use crate::{Tensor, profile};

#[derive(Clone)]
pub(in crate::ops) struct Convolution {
    pub geometry: ConvGeometry,
    /// The layout of the weight. Its gradient gets the same memory order.
    pub weight_layout: Layout,
    pub direct: bool,
    /// Whether the weight is taken to be constant, so that a device may cache its packed copy.
    pub lasting_weight: bool,
    /// The name of the autograd node, if the convolution implements another operation, such as
    /// `linear`.
    pub name: Option<&'static str>,
}

/// What is fused into the end of a pass: `activation(result + bias + residual)`.
#[derive(Clone, Copy, Default)]
pub(in crate::ops) struct PostOps<'a> {
    pub bias: Option<&'a Tensor>,
    pub residual: Option<&'a Tensor>,
    pub activation: Option<Map>,
}

impl Convolution {
    fn layout(&self, pass: Pass) -> Result<Layout> {
        let shape = self.geometry.result_shape(pass);
        match pass {
            Pass::WeightGrad => self.weight_layout.dense_like(&shape),
            _ => Layout::channels_last(&shape),
        }
    }

    fn call<'a>(&'a self, pass: Pass, operands: [&'a Array; 2]) -> ConvCall<'a> {
        let mut call = ConvCall::new(pass, &self.geometry, operands);
        (call.direct, call.lasting_weight) = (self.direct || is_direct_conv(), self.lasting_weight);
        call
    }

    /// The name of the algorithm that [`run`](Self::run) would use.
    pub fn algorithm(&self, pass: Pass, operands: [&Tensor; 2]) -> Result<String> {
        let (call, layout) = (self.call(pass, operands.map(Tensor::array)), self.layout(pass)?);
        operands[0].device().with_backend(|backend| Ok(backend.conv_algorithm(&call, &layout)))
    }

    /// The untracked result of `pass`.
    pub fn compute(&self, pass: Pass, [a, b]: [&Tensor; 2], post_ops: PostOps) -> Result<Tensor> {
        self.compute_by(pass, [a, b], post_ops, |backend, call, layout| backend.conv(call, layout))
    }

    /// The same with another kernel in place of the device's own.
    pub fn compute_by(
        &self,
        pass: Pass,
        [a, b]: [&Tensor; 2],
        post_ops: PostOps,
        kernel: impl Fn(&dyn Backend, &ConvCall, &Layout) -> Result<Buffer>,
    ) -> Result<Tensor> {
        let (PostOps { bias, residual, activation }, layout) = (post_ops, &self.layout(pass)?);
        profile::describe(|| {
            let role = match pass {
                Pass::Forward => "",
                Pass::InputGrad => "transposed, ",
                Pass::WeightGrad => "of the weight, ",
            };
            format!("{role}{}", self.algorithm(pass, [a, b]).unwrap_or_default())
        });
        let inputs: SmallVec<[&Tensor; 4]> =
            [a, b].into_iter().chain(bias).chain(residual).collect();
        let [result] = dispatch(&inputs, |backend, arrays| {
            let mut call = self.call(pass, [arrays[0], arrays[1]]);
            (call.bias, call.residual) =
                (bias.map(|_| arrays[2]), residual.and(arrays.last().copied()));
            call.activation = activation;
            Ok([Array::new(kernel(backend, &call, layout)?, a.dtype(), layout.clone())])
        })?;
        Ok(result)
    }

    /// The result of `pass`, with `bias` added to its channels.
    pub fn run(&self, pass: Pass, [a, b]: [&Tensor; 2], bias: Option<&Tensor>) -> Result<Tensor> {
        let operands = || [a, b].into_iter().chain(bias);
        if trace::any(operands()) && pass != Pass::WeightGrad {
            let ConvGeometry { axes, rank, groups, .. } = self.geometry;
            let is_transposed = pass == Pass::InputGrad;
            let op = Op::Conv { axes: axes[3 - rank..].into(), groups, is_transposed };
            let run = |x: &[Tensor]| self.run(pass, [&x[0], &x[1]], x.get(2));
            return trace::record(op, &Vec::from_iter(operands()), &run);
        }
        let result = self.compute(pass, [a, b], PostOps { bias, ..PostOps::default() })?;
        self.record(pass, [a, b], bias, &result)
    }

    /// Gives `result` the gradient of `pass`, and of adding `bias`.
    pub fn record(
        &self,
        pass: Pass,
        [a, b]: [&Tensor; 2],
        bias: Option<&Tensor>,
        result: &Tensor,
    ) -> Result<Tensor> {
        let (name, of_a, of_b) = match pass {
            Pass::Forward => ("conv", Pass::InputGrad, Pass::WeightGrad),
            Pass::InputGrad => ("conv_input_grad", Pass::Forward, Pass::WeightGrad),
            Pass::WeightGrad => ("conv_weight_grad", Pass::InputGrad, Pass::Forward),
        };
        // An operand's gradient is the pass `wanted`. Its operands are the saved other operand, and
        // the upstream gradient in the place of this pass's result.
        let rule = |wanted: Pass, saved: Pass| {
            let convolution = self.clone();
            move |grad: &Tensor, [operand]: &[Tensor; 1]| {
                let operands =
                    wanted.operands().map(|role| if role == saved { operand } else { grad });
                convolution.run(wanted, operands, None)
            }
        };
        let mut record = Record::new(self.name.unwrap_or(name), result)
            .input(a, [b], rule(of_a, of_b))
            .input(b, [a], rule(of_b, of_a));
        if let Some(bias) = bias {
            let others: PerDim<isize> =
                (0..result.rank() as isize).filter(|&dim| dim != 1).collect();
            record = record.input(bias, [], move |grad, []| {
                profile::describe(|| "of the bias".into());
                grad.sum(&others[..])
            });
        }
        record.finish()
    }
}
