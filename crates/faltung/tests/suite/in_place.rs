//! Work in place is never seen through another tensor.

use faltung::{Result, Tensor, no_grad};

use crate::{grad_of_sum, leaf};

#[test]
fn clones_views_and_bases_keep_their_values() -> Result<()> {
    let mut base = Tensor::new([[1, 2], [3, 4]])?;
    let mut view = base.transpose(0, 1)?;
    let mut repeated = Tensor::new([1])?.expand([3])?;
    view.add_(10)?;
    base.mul_(base.clone())?;
    repeated.add_(Tensor::new([1, 2, 3])?)?;
    assert!(view == [[11, 13], [12, 14]] && base == [[1, 4], [9, 16]] && repeated == [2, 3, 4]);
    Ok(())
}

#[test]
fn a_graph_keeps_the_values_that_it_saved() -> Result<()> {
    let (mut x, mut factor) = (leaf([3.0]), Tensor::new([5.0])?);
    let y = x.square()?.mul(&factor)?;
    no_grad(|| x.mul_(100))?;
    factor.mul_(100)?;
    assert_eq!(grad_of_sum(&y, &x)?, [30.]);
    Ok(())
}

#[test]
fn a_refused_change_leaves_the_tensor_as_it_was() -> Result<()> {
    let mut x = Tensor::new([1, 2])?;
    assert!(
        x.add_(0.5).is_err() && x.div_(2).is_err() && x.add_(Tensor::new([[1], [2]])?).is_err()
    );
    assert_eq!(x, [1, 2]);
    Ok(())
}

#[test]
fn a_number_that_is_changed_or_tracked_keeps_its_precision() -> Result<()> {
    let mut sum = Tensor::from(0.1);
    sum.add_(0.1)?;
    assert_eq!(sum.mul(1.0)?.item::<f64>()?, 0.2);
    assert_eq!(Tensor::from(0.1).requires_grad()?.mul(2.0)?.item::<f64>()?, 0.2);
    Ok(())
}

#[test]
fn relu_in_place_on_a_slice_that_owns_its_memory_has_a_gradient() -> Result<()> {
    let x = Tensor::new([5., -1., 2.])?.requires_grad()?;
    let mut y = x.mul(1)?.narrow(0, 1, 2)?;
    y.activate_(faltung::Activation::Relu)?;
    assert_eq!(y.sum(..)?.backward()?.get(&x)?, [0., 0., 1.]);
    Ok(())
}
