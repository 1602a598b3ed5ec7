use faltung::{Conv, GridPadding, GridSample, Interpolation, Result, RoiAlign, Tensor};

use super::{choice, invalid};
use crate::operation::table;
use crate::value::{Either, Many};

type Each = Many<usize>;

table! {
    Function [Functional] {
        /// The values of `input` at the points of `grid`, whose coordinates span -1 to 1.
        grid_sample(input: &Tensor, grid: &Tensor, mode: &str = "bilinear",
            padding_mode: &str = "zeros", align_corners: Option<bool> = None) => {
            let options = GridSample::new().mode(choice("mode", mode, &MODES)?)
                .padding_mode(choice("padding_mode", padding_mode, &PADDINGS)?);
            input.grid_sample(grid, options.align_corners(align_corners == Some(true)))
        };
        /// The grid for `grid_sample` that affine matrices make of the pixels of a result.
        affine_grid(theta: &Tensor, size: Vec<usize>, align_corners: Option<bool> = None)
            => theta.affine_grid(size, align_corners == Some(true));
        /// torchvision's convolution in which each tap reads the input at a shifted position.
        deform_conv2d(input: &Tensor, offset: &Tensor, weight: &Tensor,
            bias: Option<&Tensor> = None, stride: Each = 1, padding: Each = 0, dilation: Each = 1,
            mask: Option<&Tensor> = None) => {
            let groups = input.size(1)?.checked_div(weight.size(1)?).unwrap_or(1).max(1);
            let options = Conv::new().stride(stride.0).padding(padding.0).dilation(dilation.0);
            input.deform_conv2d(offset, weight, bias, mask, options.groups(groups))
        };
        /// torchvision's crop and resize of boxes: (count, 5), or (count, 4) for each image.
        roi_align(input: &Tensor, boxes: Either<&Tensor, Vec<&Tensor>>, output_size: Each,
            spatial_scale: f64 = 1.0, sampling_ratio: isize = -1, aligned: bool = false) => {
            let boxes = match boxes {
                Either::Left(boxes) => boxes.clone(),
                Either::Right(of_each_image) => numbered(&of_each_image)?,
            };
            let options = RoiAlign::new(output_size.0).spatial_scale(spatial_scale)
                .sampling_ratio(sampling_ratio.try_into().unwrap_or(0));
            input.roi_align(&boxes, options.aligned(aligned))
        };
        /// torchvision's non-maximum suppression: the indices of the boxes kept, best first.
        nms(boxes: &Tensor, scores: &Tensor, iou_threshold: f64)
            => boxes.nms(scores, iou_threshold);
    }
}

const MODES: [(&str, Interpolation); 3] = [
    ("bilinear", Interpolation::Linear),
    ("nearest", Interpolation::Nearest),
    ("bicubic", Interpolation::Cubic),
];

const PADDINGS: [(&str, GridPadding); 3] = [
    ("zeros", GridPadding::Zeros),
    ("border", GridPadding::Border),
    ("reflection", GridPadding::Reflection),
];

/// The boxes of all images, each with the index of its image before its corners.
fn numbered(of_each_image: &[&Tensor]) -> Result<Tensor> {
    let with_index = |(image, boxes): (i64, &&Tensor)| match boxes.shape() {
        [_, 4] => Tensor::cat(&[&boxes.narrow(1, 0, 1)?.full_like(image)?, *boxes], 1),
        other => invalid(format!("the boxes of an image must be [count, 4], not {other:?}")),
    };
    Tensor::cat(&(0..).zip(of_each_image).map(with_index).collect::<Result<Vec<_>>>()?, 0)
}
