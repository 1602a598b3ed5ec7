//! The three passes over one geometry. The derivatives of each are the other two.

use faltung_core::{Array, ConvCall, ConvGeometry, Layout, Pass, PerDim, Result};
use smallvec::SmallVec;

use crate::Tensor;
use crate::autograd::Record;
use crate::device::dispatch;

#[derive(Clone)]
pub(in crate::ops) struct Convolution {
    pub geometry: ConvGeometry,
    /// The weight's, whose memory order its gradient gets.
    pub weight_layout: Layout,
}

impl Convolution {
    /// The result of `pass`, with `bias` added to its channels.
    pub fn run(&self, pass: Pass, [a, b]: [&Tensor; 2], bias: Option<&Tensor>) -> Result<Tensor> {
        let shape = self.geometry.result_shape(pass);
        let layout = &match pass {
            Pass::WeightGrad => self.weight_layout.dense_like(&shape)?,
            _ => Layout::channels_last(&shape)?,
        };
        let inputs: SmallVec<[&Tensor; 3]> = [a, b].into_iter().chain(bias).collect();
        let [result] = dispatch(&inputs, |backend, arrays| {
            let mut call = ConvCall::new(pass, &self.geometry, [arrays[0], arrays[1]]);
            call.bias = arrays.get(2).copied();
            Ok([Array::new(backend.conv(&call, layout)?, a.dtype(), layout.clone())])
        })?;

        let (name, of_a, of_b) = match pass {
            Pass::Forward => ("conv", Pass::InputGrad, Pass::WeightGrad),
            Pass::InputGrad => ("conv_input_grad", Pass::Forward, Pass::WeightGrad),
            Pass::WeightGrad => ("conv_weight_grad", Pass::InputGrad, Pass::Forward),
        };
        // The gradient stands in for this pass's result, and the saved operand for itself.
        let rule = |wanted: Pass, saved: Pass| {
            let convolution = self.clone();
            move |grad: &Tensor, [operand]: &[Tensor; 1]| {
                let operands =
                    wanted.operands().map(|role| if role == saved { operand } else { grad });
                convolution.run(wanted, operands, None)
            }
        };
        let mut record = Record::new(name, &result).input(a, [b], rule(of_a, of_b)).input(
            b,
            [a],
            rule(of_b, of_a),
        );
        if let Some(bias) = bias {
            let others: PerDim<isize> = (0..shape.len() as isize).filter(|&dim| dim != 1).collect();
            record = record.input(bias, [], move |grad, []| grad.sum(&others[..]));
        }
        record.finish()
    }
}
