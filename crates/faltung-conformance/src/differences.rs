//! Checks gradient rules against finite differences, on the CPU in `f64`.

use faltung::autograd::{Backward, grad_with};
use faltung::{Result, Tensor};

use crate::randn;

const STEP: f64 = 1e-6;

/// Checks the first and the second derivatives.
#[track_caller]
pub fn check<const N: usize>(
    inputs: [Tensor; N],
    function: impl Fn([&Tensor; N]) -> Result<Tensor>,
) {
    let output = |inputs: &[Tensor]| function(std::array::from_fn(|index| &inputs[index]));
    let upstream = randn(output(&inputs).unwrap().shape());
    agree("first", &inputs, |inputs| output(inputs)?.mul(&upstream)?.sum(..));

    // For second derivatives, project the gradients on random directions. That gives one number as
    // a function of the inputs and the upstream gradient, which is checked in the same way.
    let projections = inputs.each_ref().map(|input| randn(input.shape()));
    agree("second", &[&inputs[..], &[upstream]].concat(), |inputs| {
        let options = Backward::new().upstream(&inputs[N]).create_graph(true);
        let gradients = grad_with(&[&output(inputs)?], &Vec::from_iter(&inputs[..N]), options)?;
        let mut total = inputs[N].sum(..)?.mul(0)?;
        for (gradient, projection) in gradients.into_iter().zip(&projections) {
            total += gradient.map_or(Ok(0.into()), |gradient| gradient.mul(projection)?.sum(..))?;
        }
        Ok(total)
    });
}

/// Compares the gradient of `number` with a central difference, along a random direction for each
/// input.
#[track_caller]
fn agree(order: &str, inputs: &[Tensor], number: impl Fn(&[Tensor]) -> Result<Tensor>) {
    let leaves: Vec<Tensor> = inputs.iter().map(|input| input.requires_grad().unwrap()).collect();
    let gradients =
        grad_with(&[&number(&leaves).unwrap()], &Vec::from_iter(&leaves), Backward::new()).unwrap();
    for (index, gradient) in gradients.into_iter().enumerate() {
        let direction = randn(inputs[index].shape());
        let at = |step: f64| {
            let mut moved = leaves.clone();
            moved[index] = inputs[index].add_scaled(&direction, step)?.requires_grad()?;
            number(&moved)?.item::<f64>()
        };
        let measured = (at(STEP).unwrap() - at(-STEP).unwrap()) / (2.0 * STEP);
        let gradient = gradient.unwrap_or_else(|| direction.zeros_like().unwrap());
        assert_eq!((gradient.shape(), gradient.dtype()), (direction.shape(), direction.dtype()));
        let claimed = (gradient * &direction).sum(..).unwrap().item::<f64>().unwrap();
        assert!(
            (claimed - measured).abs() <= 1e-6 * measured.abs().max(1.0),
            "the {order} derivative for input {index} is {claimed}, but measures {measured}"
        );
    }
}

#[test]
#[should_panic(expected = "the first derivative")]
fn a_wrong_gradient_is_noticed() {
    check([randn(&[3])], |[x]| x.mul(x.detach()));
}
