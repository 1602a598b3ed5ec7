//! Constants, ranges and random numbers.

use faltung::{Create, DType, Result, Tensor};
use faltung_core::{bail, ensure};
use smallvec::smallvec;

use super::node::Kind;
use super::{Node, Table};
use crate::graph::{ABSENT, Id, Ids};
use crate::onnx::Element;
use crate::program::{Args, axis};

pub(super) const OPERATORS: Table = &[
    ("Bernoulli", bernoulli),
    ("Constant", |node| Ok(smallvec![constant(node)?])),
    ("ConstantOfShape", constant_of_shape),
    ("Dropout", dropout),
    ("EyeLike", eye_like),
    ("Multinomial", multinomial),
    ("OneHot", one_hot),
    ("RandomNormal", normal),
    ("RandomNormalLike", normal),
    ("RandomUniform", uniform),
    ("RandomUniformLike", uniform),
    ("Range", range),
];

fn constant(node: &mut Node) -> Result<Id> {
    if let Some(tensor) = node.attribute("value", Kind::Tensor)?.and_then(|own| own.t.as_ref()) {
        return node.importer.stored(tensor);
    }
    let sparse = node.attribute("sparse_value", Kind::SparseTensor)?;
    let (tensor, element) = if let Some(sparse) = sparse.and_then(|own| own.sparse_tensor.as_ref())
    {
        (sparse.read(), sparse.values.element())
    } else if let Some(value) = node.optional_float("value_float")? {
        (Tensor::new(value as f32), Element::FLOAT)
    } else if let Some(values) = node.floats("value_floats")? {
        (Tensor::new(values), Element::FLOAT)
    } else if let Some(value) = node.optional_int("value_int")? {
        (Tensor::new(value), Element::INT64)
    } else if let Some(values) = node.ints("value_ints")? {
        (Tensor::new(values), Element::INT64)
    } else {
        bail!(Unsupported, "it has no numeric value");
    };
    Ok(node.importer.constant(tensor?, element))
}

fn constant_of_shape(node: &mut Node) -> Result<Ids> {
    let (value, element) =
        match node.attribute("value", Kind::Tensor)?.and_then(|own| own.t.as_ref()) {
            Some(tensor) => (tensor.read()?.reshape([0usize; 0])?, tensor.element()),
            None => (Tensor::new(0f32)?, Element::FLOAT),
        };
    node.giving(&[element]).call(move |args| value.expand(args.sizes(0)?)?.contiguous())
}

fn eye_like(node: &mut Node) -> Result<Ids> {
    let (element, offset) = (node.type_attribute("dtype", node.element(0))?, node.int("k", 0)?);
    node.giving(&[element]).map(move |x| {
        ensure!(x.rank() == 2, Shape, "it needs a matrix, but got the shape {:?}", x.shape());
        let ones = Tensor::ones_with(x.shape(), Create::new().dtype(element.computed()?))?;
        ones.triu(offset)?.tril(offset)
    })
}

fn range(node: &mut Node) -> Result<Ids> {
    node.ignore(&["stash_type"]);
    node.check_same_type(0..3)?;
    let dtype = node.element(0).computed()?;
    node.call(move |args| {
        if !dtype.is_float() {
            let [start, end, step] = [args.int(0)?, args.int(1)?, args.int(2)?];
            let end = if step > 0 { end.max(start) } else { end.min(start) };
            return Tensor::arange(start, end, step)?.to_dtype(dtype);
        }
        let [start, end, step] = [args.float(0)?, args.float(1)?, args.float(2)?];
        let count = ((end - start) / step).ceil();
        ensure!(count.is_finite(), Argument, "there is no range from {start} to {end} by {step}");
        let steps = Tensor::arange(0, count.max(0.0) as i64, 1)?.to_dtype(DType::F64)?;
        steps.mul(step)?.add(start)?.to_dtype(dtype)
    })
}

fn one_hot(node: &mut Node) -> Result<Ids> {
    let (position, element) = (node.int("axis", -1)?, node.element(2));
    node.giving(&[element]).call(move |args| {
        let (indices, depth) = (args.tensor(0)?.to_dtype(DType::I64)?, args.int(1)?);
        let (values, position) = (args.tensor(2)?, axis(position, indices.rank() + 1)?);
        let indices = indices.add(depth)?.where_or(&indices.lt(0)?, &indices)?;
        let mut shape = vec![1; indices.rank() + 1 - position];
        shape[0] = depth;
        let classes = Tensor::arange(0, depth, 1)?.reshape(shape)?.to_device(indices.device())?;
        let is_hot = indices.unsqueeze(position as isize)?.eq(classes)?;
        values.select(0, 1)?.where_or(&is_hot, values.select(0, 0)?)
    })
}

/// `offset + scale * sample(shape)`, in the input's shape, or without one in the attribute's.
fn random(
    node: &mut Node,
    [scale, offset]: [f64; 2],
    sample: fn(&[usize], Create) -> Result<Tensor>,
) -> Result<Ids> {
    let default = if node.input(0) == ABSENT { Element::FLOAT } else { node.element(0) };
    let (element, shape) = (node.type_attribute("dtype", default)?, node.sizes("shape")?);
    node.giving(&[element]).draw(move |args| {
        let shape = args.optional(0)?.map_or(&*shape, Tensor::shape);
        sample(shape, Create::new().dtype(element.computed()?))?.mul(scale)?.add(offset)
    })
}

fn normal(node: &mut Node) -> Result<Ids> {
    let (mean, scale) = (node.float("mean", 0.0)?, node.float("scale", 1.0)?);
    random(node, [scale, mean], |shape, options| Tensor::randn_with(shape, options))
}

fn uniform(node: &mut Node) -> Result<Ids> {
    let (low, high) = (node.float("low", 0.0)?, node.float("high", 1.0)?);
    random(node, [high - low, low], |shape, options| Tensor::rand_with(shape, options))
}

fn bernoulli(node: &mut Node) -> Result<Ids> {
    let element = node.type_attribute("dtype", node.element(0))?;
    node.giving(&[element]).draw(move |args| {
        let chances = args.tensor(0)?;
        element.cast(&chances.rand_like()?.lt(chances)?)
    })
}

fn multinomial(node: &mut Node) -> Result<Ids> {
    let element = node.type_attribute("dtype", Element::INT32)?;
    let samples = node.count("sample_size", Some(1))?;
    node.giving(&[element])
        .draw(move |args| element.cast(&args.tensor(0)?.softmax(-1)?.multinomial(samples, true)?))
}

fn dropout(node: &mut Node) -> Result<Ids> {
    node.ignore(&["ratio", "seed"]);
    let mode = node.importer.values.constant(node.input(2));
    let is_off = node.input(2) == ABSENT || mode.is_some_and(|mode| *mode == false);
    if is_off && !node.wants(1) {
        return Ok(smallvec![node.input(0)]);
    }
    let (element, opset) = (node.element(0), node.opset);
    let mask_type = if opset < 10 { element } else { Element::BOOL };
    node.giving(&[element, mask_type]).draw(move |args: &mut Args<'_>| {
        let (x, is_training) = (args.tensor(0)?, args.optional_int(2)?.is_some_and(|on| on != 0));
        let ratio = if args.has(1) { args.float(1)? } else { 0.5 };
        let factors = x.ones_like()?.dropout(if is_training { ratio } else { 0.0 })?;
        Ok([x.mul(&factors)?, mask_type.cast(&factors.ne(0)?)?])
    })
}
