//! The edges of operations that are made of many others, where random inputs do not reach.

use faltung::ErrorKind::{Argument, DType, Index, Shape};
use faltung::{Attention, Combine, Conv, GridSample, Interpolation, Result, RoiAlign, Tensor};

use crate::errors::{ones, refused};
use crate::{assert_close, grad_of_sum, leaf, randn};

#[test]
fn inverse_and_hyperbolic_functions_are_accurate_at_every_scale() -> Result<()> {
    type Pair = (fn(&Tensor) -> Result<Tensor>, fn(f64) -> f64);
    let pairs: [Pair; 9] = [
        (Tensor::asin, f64::asin),
        (Tensor::acos, f64::acos),
        (Tensor::atan, f64::atan),
        (Tensor::sinh, f64::sinh),
        (Tensor::cosh, f64::cosh),
        (Tensor::asinh, f64::asinh),
        (Tensor::acosh, f64::acosh),
        (Tensor::atanh, |x| 0.5 * (x.ln_1p() - (-x).ln_1p())),
        (Tensor::expm1, f64::exp_m1),
    ];
    let sizes =
        [0., 1e-30, 1e-4, 0.5, 0.99999, 1., 1.00001, 7., 89., 1e5, 1e20, 3e38, f32::INFINITY];
    for (which, (function, exact)) in pairs.into_iter().enumerate() {
        for x in sizes.into_iter().flat_map(|size| [size, -size]) {
            let (got, want) = (function(&Tensor::new(x)?)?.item::<f32>()?, exact(x.into()) as f32);
            let is_near = want.is_finite() && (got - want).abs() <= 1e-6 * want.abs();
            let agrees = is_near || got == want || got.is_nan() && want.is_nan();
            assert!(agrees, "function {which} of {x} is {got}, not {want}");
        }
    }
    Ok(())
}

#[test]
fn gradients_of_products_are_right_at_zeros() -> Result<()> {
    let x = &leaf([2., 0., 3., 0., 5.]);
    assert_eq!(grad_of_sum(&x.cumprod(0)?, x)?, [1., 8., 0., 0., 0.]);
    let (target, index) = (Tensor::new([7., 1.])?, Tensor::new([0, 0, 0, 1, 1])?);
    let products = target.scatter_reduce(0, &index, x, Combine::Prod, true)?;
    assert_eq!(grad_of_sum(&products, x)?, [0., 42., 0., 5., 0.]);
    let singular = &leaf([[0., 1., 2.], [0., 3., 4.], [0., 5., 7.]]);
    let cofactors = Tensor::new([[1., 0., 0.], [3., 0., 0.], [-2., 0., 0.]])?;
    assert_close(&grad_of_sum(&singular.det()?, singular)?, &cofactors, 1e-12);
    Ok(())
}

#[test]
fn the_last_of_repeated_indices_wins_and_the_input_stays() -> Result<()> {
    let (x, index) = (Tensor::new([1, 2])?, Tensor::new([1, 1])?);
    assert_eq!(x.scatter(0, &index, &Tensor::new([7, 8])?)?, [1, 8]);
    assert_eq!(x, [1, 2]);
    Ok(())
}

#[test]
fn an_element_that_is_left_out_shares_no_gradient() -> Result<()> {
    let (source, index) = (&leaf([3., 3.]), &Tensor::new([0, 0])?);
    let largest = Tensor::new([3.])?.scatter_reduce(0, index, source, Combine::Max, false)?;
    assert_eq!(grad_of_sum(&largest, source)?, [0.5, 0.5]);
    Ok(())
}

#[test]
fn what_lies_outside_an_image_is_zero_beside_any_pixel() -> Result<()> {
    let (image, grid) = (Tensor::new([[[[f64::NAN]]]])?, Tensor::new([[[[5., 0.], [0., -1e30]]]])?);
    assert_eq!(image.grid_sample(&grid, GridSample::new())?, [[[[0., 0.]]]]);
    Ok(())
}

#[test]
fn cubic_sampling_of_a_volume_finds_its_voxels() -> Result<()> {
    let volume = randn(&[1, 2, 3, 4, 5]);
    let identity = Tensor::new([[[1., 0., 0., 0.], [0., 1., 0., 0.], [0., 0., 1., 0.]]])?;
    let grid = identity.affine_grid(volume.shape(), false)?;
    let options = GridSample::new().mode(Interpolation::Cubic);
    assert_close(&volume.grid_sample(&grid, options)?, &volume, 1e-12);
    Ok(())
}

#[test]
fn a_deformable_convolution_without_offsets_is_a_plain_one() -> Result<()> {
    let (x, w) = (randn(&[2, 4, 6, 7]), randn(&[6, 2, 3, 2]));
    let options = Conv::new().groups(2).dilation([1, 2]).uneven_padding([[2, 0], [-1, 1]]);
    let plain = x.conv2d(&w, None, options.clone())?;
    let offset = randn(&[2, 12, plain.size(2)?, plain.size(3)?]).zeros_like()?;
    assert_close(&x.deform_conv2d(&offset, &w, None, None, options)?, &plain, 1e-12);
    Ok(())
}

#[test]
fn the_variants_of_box_operations_that_onnx_has() -> Result<()> {
    let image = Tensor::new([[[[1., 2.], [3., 8.]]]])?;
    let boxes = Tensor::new([[0., 0., 0., 2., 2.], [0., 1., 1., 1., 1.]])?;
    let options = RoiAlign::new(1).aligned(true).onnx_max(true);
    assert_eq!(image.roi_align(&boxes, options.clone())?.flatten(0, -1)?, [8., 0.]);
    assert_eq!(image.roi_align(&boxes, options.sampling_ratio(1))?.flatten(0, -1)?, [2., 2.]);
    let apart = Tensor::new([[0., 0., 1., 1.], [2., 2., 3., 3.], [4., 4., 5., 5.]])?;
    assert_eq!(apart.nms_at_most(&Tensor::new([1., 3., 2.])?, 0.5, 2)?, [1, 2]);
    Ok(())
}

#[test]
fn bad_equations() {
    let with = |equation| Tensor::einsum(equation, &[ones(&[2, 3]), ones(&[3, 4])]);
    refused(with("ij"), Argument, "einsum: \"ij\" is for 1 operands, but got 2");
    refused(with("ij,j"), Shape, "einsum: \"j\" does not fit [3, 4]");
    refused(with("ij,kj"), Shape, "einsum: 'j' has both the sizes 3 and 4");
    refused(with("ij,j1"), Argument, "einsum: subscripts are letters");
    refused(with("ij,jk->ii"), Argument, "einsum: the output has 'i' twice");
    refused(with("ij,jk->z"), Argument, "einsum: the output has 'z', but no operand does");
}

#[test]
fn bad_operands() -> Result<()> {
    let (x, image) = (&ones(&[2, 3]), &ones(&[1, 2, 4, 4]));
    refused(x.bitwise_and(1), DType, "bitwise_and: it takes no floats");
    refused(x.det(), Shape, "det: the input must hold square matrices");
    refused(x.scatter(1, &Tensor::new([[3]])?, x), Index, "scatter: the index 3 is out of range");
    refused(
        x.scaled_dot_product_attention(x, x, Attention::new().mask(ones(&[3]))),
        Shape,
        "scaled_dot_product_attention: the mask [3] does not broadcast to the scores [2, 2]",
    );
    refused(image.grid_sample(image, GridSample::new()), Shape, "grid_sample: the input [1, 2, 4");
    refused(x.affine_grid([1, 1, 2, 2], true), Shape, "affine_grid: the size [1, 1, 2, 2] needs");
    refused(
        image.deform_conv2d(image, &ones(&[1, 2, 3, 3]), None, None, Conv::new()),
        Shape,
        "deform_conv2d: the offset must be [1, offset groups × 9 × 2, 2, 2]",
    );
    let crop = |row: [f32; 5]| image.roi_align(&Tensor::new([row])?, RoiAlign::new(2));
    refused(crop([1., 0., 0., 2., 2.]), Index, "roi_align: a box is in image 1");
    refused(crop([0., 0., 0., f32::NAN, 2.]), Argument, "roi_align: a box must be finite");
    refused(crop([0., 0., 0., 1e30, 2.]), Argument, "roi_align: a bin may have 65536 samples");
    refused(x.nms(x, 0.5), Shape, "nms: the boxes must be [count, 4]");
    Ok(())
}
