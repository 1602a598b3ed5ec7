//! Operations that are made of many others.

use faltung::{
    Attention, Combine, Conv, DType, GridPadding, GridSample, Interpolation, RoiAlign, Tensor,
};

use super::beside;
use crate::Suite;

pub fn trigonometry(suite: &Suite) {
    let suite = &suite.with_fallbacks();
    for function in [Tensor::atan, Tensor::sinh, Tensor::cosh, Tensor::asinh, Tensor::expm1] {
        suite.check([&[3, 4]], |[x]| function(&x.mul(2)?));
    }
    for function in [Tensor::asin, Tensor::acos, Tensor::atanh] {
        suite.check([&[3, 4]], |[x]| function(&x.sin()?.mul(0.9)?));
    }
    suite.check([&[3, 4]], |[x]| x.square()?.add(1.1)?.acosh());
}

pub fn bits(suite: &Suite) {
    let suite = &suite.with_fallbacks();
    for dtype in [DType::U8, DType::I32, DType::I64] {
        let draw = |end: i64| Tensor::randint(0, end, [3, 5]).unwrap().to_dtype(dtype).unwrap();
        let operands = [&draw(200), &draw(8)];
        suite.check_values("and, or", operands, |[x, y]| x.bitwise_and(y)?.bitwise_or(64));
        suite.check_values("xor, not", operands, |[x, y]| x.bitwise_xor(y)?.bitwise_not());
        suite.check_values("left shift", operands, |[x, y]| x.bitwise_left_shift(y));
        suite.check_values("right shift", operands, |[x, y]| x.bitwise_right_shift(y));
    }
}

pub fn running_products(suite: &Suite) {
    let suite = &suite.with_fallbacks();
    for (shape, dim) in [(&[2, 7][..], 1), (&[4, 3], 0), (&[1], 0), (&[], 0), (&[2, 0], 1)] {
        suite.check([shape], |[x]| x.cumprod(dim));
        suite.check([shape], |[x]| x.mul(5)?.logcumsumexp(dim));
    }
}

pub fn determinants(suite: &Suite) {
    for shape in [&[1, 1][..], &[2, 2], &[2, 3, 3, 3], &[5, 5], &[2, 0, 0]] {
        suite.check([shape], |[x]| x.det());
    }
}

pub fn scatters(suite: &Suite) {
    suite.check([&[3, 3], &[2, 4]], |[x, y]| x.scatter(0, &beside(x, [[2, 0], [1, 2]])?, y));
    for combine in [Combine::Sum, Combine::Prod, Combine::Mean, Combine::Max, Combine::Min] {
        for include_self in [false, true] {
            suite.check([&[3, 4], &[2, 6]], |[x, y]| {
                let index = &beside(x, [[2, 0, 2, 2, 3], [1, 1, 1, 1, 1]])?;
                x.scatter_reduce(1, index, y, combine, include_self)
            });
        }
    }
}

pub fn einsum_and_attention(suite: &Suite) {
    suite.check([&[2, 3, 3]], |x| Tensor::einsum("...ii->i", &x));
    suite.check([&[2, 1, 3, 4], &[2, 4, 2]], |x| Tensor::einsum("...ij,...jk", &x));
    suite.check([&[2, 3], &[4, 3, 2], &[2, 2]], |x| Tensor::einsum("bn,anm,bm->ba", &x));
    let shapes: [&[usize]; 4] = [&[4, 3, 5], &[2, 4, 5], &[2, 4, 2], &[3, 4]];
    for options in [Attention::new(), Attention::new().causal(true).scale(0.3)] {
        suite.check(shapes, |[query, key, value, mask]| {
            query.scaled_dot_product_attention(
                key,
                value,
                options.clone().mask(mask).enable_gqa(true),
            )
        });
    }
}

pub fn sampling(suite: &Suite) {
    for mode in [Interpolation::Nearest, Interpolation::Linear, Interpolation::Cubic] {
        for padding in [GridPadding::Zeros, GridPadding::Border, GridPadding::Reflection] {
            let options = GridSample::new().mode(mode).padding_mode(padding);
            suite.check([&[2, 2, 3, 4], &[2, 2, 3, 2]], |[x, grid]| x.grid_sample(grid, options));
        }
    }
    suite.check([&[1, 2, 2, 3, 4], &[1, 3, 4]], |[x, theta]| {
        let grid = &theta.affine_grid([1, 2, 2, 1, 3], true)?.mul(0.5)?;
        x.grid_sample(grid, GridSample::new().align_corners(true))
    });
    let shapes: [&[usize]; 5] = [&[2, 4, 4, 3], &[2, 16, 2, 3], &[2, 2, 2, 2], &[2], &[2, 8, 2, 3]];
    suite.check(shapes, |[x, offset, weight, bias, mask]| {
        let options = Conv::new().groups(2).stride([2, 1]).uneven_padding([[0, 1], [1, 0]]);
        x.deform_conv2d(offset, weight, Some(bias), Some(mask), options)
    });
}

pub fn boxes(suite: &Suite) {
    let plain = RoiAlign::new([2, 3]).spatial_scale(0.5);
    for options in
        [plain.clone(), plain.clone().sampling_ratio(2).aligned(true), plain.onnx_max(true)]
    {
        suite.check([&[2, 3, 5, 6]], |[x]| {
            let boxes = beside(x, [[1f32, 0.5, 1., 9., 7.5], [0., -4., 3., 15., 3.25]])?;
            x.roi_align(&boxes.to_dtype(x.dtype())?, options.clone())
        });
    }
    let corners = Tensor::rand([40, 2]).unwrap();
    let boxes = &Tensor::cat(&[&corners, &(&corners + 0.5)], 1).unwrap();
    let scores = &Tensor::rand([40]).unwrap();
    suite.check_values("nms", [boxes, scores], |[boxes, scores]| boxes.nms(scores, 0.4));
}
