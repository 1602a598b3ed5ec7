//! Einstein summation, as a chain of matrix products.

use std::borrow::Borrow;

use faltung_core::{DType, Layout, PerDim, Result, bail, ensure};

use super::named;
use crate::{Tensor, step};

/// The name of a dimension. Labels sort in the order of an implicit output.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    /// A dimension under an ellipsis. The last of them is -1.
    Ellipsis(isize),
    Letter(char),
}

impl Tensor {
    /// Sums products of the operands' elements, as an equation such as `"bij,bjk->bik"` says.
    ///
    /// Each operand has a letter for each dimension, and letters that the output lacks are summed
    /// over. A letter that one operand repeats takes its diagonal. `...` stands for any number of
    /// dimensions, and sizes of 1 broadcast. Without `->`, the output has the dimensions of `...`
    /// and then the letters that occur once, sorted. Operands are multiplied from left to right.
    ///
    /// ```
    /// # use faltung::*;
    /// let (a, b) = (Tensor::new([[1., 2.], [3., 4.]])?, Tensor::new([1., 10.])?);
    /// assert_eq!(Tensor::einsum("ij,j->i", &[&a, &b])?, [21., 43.]);
    /// assert_eq!(Tensor::einsum("ii", &[&a])?, 5.);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn einsum(equation: &str, operands: &[impl Borrow<Tensor>]) -> Result<Tensor> {
        named("einsum", || einsum(equation, &Vec::from_iter(operands.iter().map(Borrow::borrow))))
    }
}

fn einsum(equation: &str, operands: &[&Tensor]) -> Result<Tensor> {
    let Some(dtype) = operands.iter().map(|operand| operand.dtype()).reduce(DType::promote) else {
        bail!(Argument, "it needs at least one operand");
    };
    let (inputs, output) = parse(equation, operands)?;
    let sizes = sizes(&inputs, operands)?;
    let size = |label: &Label| sizes.iter().find(|own| own.0 == *label).map_or(1, |own| own.1);
    let mut terms = (operands.iter().zip(&inputs))
        .map(|(operand, labels)| Term::new(operand.to_dtype(dtype)?, labels.clone(), size));
    let mut product = terms.next().expect("there is an operand")?;
    for (done, term) in (2..).zip(terms) {
        let is_needed = |label: &Label| {
            output.contains(label) || inputs[done..].iter().any(|later| later.contains(label))
        };
        product = product.times(term?, is_needed)?;
    }
    let result = product.summed(|label| output.contains(label))?.grouped([&output])?;
    result.reshaped(&PerDim::from_iter(output.iter().map(size)))
}

/// The labels of each operand's dimensions, and those of the output's.
fn parse(equation: &str, operands: &[&Tensor]) -> Result<(Vec<Vec<Label>>, Vec<Label>)> {
    let text = equation.replace(' ', "");
    let (left, right) = text.split_once("->").map_or((&*text, None), |(a, b)| (a, Some(b)));
    let (named, given) = (left.split(',').count(), operands.len());
    ensure!(named == given, Argument, "{equation:?} is for {named} operands, but got {given}");
    let of_operand = |(subscripts, operand): (&str, &&Tensor)| {
        let letters = subscripts.chars().filter(char::is_ascii_alphabetic).count();
        let labels = labels(subscripts, operand.rank().saturating_sub(letters))?;
        let shape = operand.shape();
        ensure!(labels.len() == shape.len(), Shape, "{subscripts:?} does not fit {shape:?}");
        Ok(labels)
    };
    let inputs = left.split(',').zip(operands).map(of_operand).collect::<Result<Vec<_>>>()?;
    let mut all = inputs.concat();
    all.sort_unstable();
    let runs = || all.chunk_by(Label::eq);
    let is_unnamed = |run: &[Label]| matches!(run[0], Label::Ellipsis(_));
    let output = match right {
        Some(subscripts) => labels(subscripts, runs().filter(|run| is_unnamed(run)).count())?,
        None => runs().filter(|run| run.len() == 1 || is_unnamed(run)).map(|run| run[0]).collect(),
    };
    for (place, label) in output.iter().enumerate() {
        let Label::Letter(letter) = label else { continue };
        ensure!(all.contains(label), Argument, "the output has {letter:?}, but no operand does");
        ensure!(!output[..place].contains(label), Argument, "the output has {letter:?} twice");
    }
    Ok((inputs, output))
}

/// The labels of `subscripts`, in which an ellipsis stands for `unnamed` dimensions.
fn labels(subscripts: &str, unnamed: usize) -> Result<Vec<Label>> {
    let (before, after, unnamed) = match subscripts.split_once("...") {
        Some((before, after)) => (before, after, unnamed as isize),
        None => (subscripts, "", 0),
    };
    ensure!(
        before.chars().chain(after.chars()).all(|letter| letter.is_ascii_alphabetic()),
        Argument,
        "subscripts are letters and at most one \"...\", but got {subscripts:?}"
    );
    let (before, after) = (before.chars().map(Label::Letter), after.chars().map(Label::Letter));
    Ok(before.chain((-unnamed..0).map(Label::Ellipsis)).chain(after).collect())
}

/// The size of each label for which it is not 1.
fn sizes(inputs: &[Vec<Label>], operands: &[&Tensor]) -> Result<Vec<(Label, usize)>> {
    let mut sizes: Vec<(Label, usize)> = Vec::new();
    for (labels, operand) in inputs.iter().zip(operands) {
        for (&label, &size) in labels.iter().zip(operand.shape()).filter(|own| *own.1 != 1) {
            match (sizes.iter().find(|known| known.0 == label), label) {
                (None, _) => sizes.push((label, size)),
                (Some(&(_, known)), _) if known == size => {}
                (Some((_, known)), Label::Letter(letter)) => {
                    bail!(Shape, "{letter:?} has both the sizes {known} and {size}")
                }
                (Some((_, known)), Label::Ellipsis(_)) => {
                    bail!(Shape, "a dimension of \"...\" has both the sizes {known} and {size}")
                }
            }
        }
    }
    Ok(sizes)
}

/// A tensor with a distinct label on each dimension. None of them broadcasts.
struct Term {
    tensor: Tensor,
    labels: Vec<Label>,
}

impl Term {
    /// Takes the diagonals of repeated labels, and drops the dimensions that would broadcast to
    /// their label's `size`.
    fn new(
        mut tensor: Tensor,
        mut labels: Vec<Label>,
        size: impl Fn(&Label) -> usize,
    ) -> Result<Term> {
        while let Some((first, second)) = (0..labels.len()).find_map(|second| {
            Some((labels[..second].iter().position(|&own| own == labels[second])?, second))
        }) {
            let (rows, columns) = (tensor.shape()[first], tensor.shape()[second]);
            ensure!(rows == columns, Shape, "a diagonal has both the sizes {rows} and {columns}");
            let mut order =
                Vec::from_iter((0..labels.len()).filter(|&d| d != first && d != second));
            order.extend([first, second]);
            tensor = tensor.permuted(&order)?.flatten(-2, -1)?.slice(-1, step(.., rows + 1))?;
            labels = order[..order.len() - 1].iter().map(|&dim| labels[dim]).collect();
        }
        let kept =
            labels.into_iter().zip(tensor.shape()).filter(|(label, own)| size(label) == **own);
        let (labels, shape): (_, PerDim<usize>) = kept.map(|(label, &own)| (label, own)).unzip();
        Ok(Term { labels, tensor: tensor.reshaped(&shape)? })
    }

    fn has(&self, label: &Label) -> bool {
        self.labels.contains(label)
    }

    fn labels_where(&self, test: impl Fn(&Label) -> bool) -> Vec<Label> {
        self.labels.iter().copied().filter(test).collect()
    }

    /// The dimensions of those of `labels` that it has.
    fn dims(&self, labels: &[Label]) -> PerDim<usize> {
        labels.iter().filter_map(|label| self.labels.iter().position(|own| own == label)).collect()
    }

    fn sizes(&self, labels: &[Label]) -> PerDim<usize> {
        self.dims(labels).iter().map(|&dim| self.tensor.shape()[dim]).collect()
    }

    /// The tensor with one dimension for each group of labels. The groups must cover its own.
    fn grouped<const N: usize>(&self, groups: [&[Label]; N]) -> Result<Tensor> {
        let shape = groups.map(|group| self.sizes(group).iter().product());
        self.tensor.permuted(&self.dims(&groups.concat()))?.reshaped(&shape)
    }

    /// The sum over the labels that are not needed.
    fn summed(self, is_needed: impl Fn(&Label) -> bool) -> Result<Term> {
        let dims = self.dims(&self.labels_where(|label| !is_needed(label)));
        if dims.is_empty() {
            return Ok(self);
        }
        let dims = PerDim::from_iter(dims.iter().map(|&dim| dim as isize));
        let tensor = self.tensor.sum(&dims[..])?.to_dtype(self.tensor.dtype())?;
        Ok(Term { tensor, labels: self.labels_where(is_needed) })
    }

    /// The product with `other`, summed over the labels that are not needed.
    fn times(self, other: Term, is_needed: impl Fn(&Label) -> bool) -> Result<Term> {
        let left = self.summed(|label| is_needed(label) || other.has(label))?;
        let right = other.summed(|label| is_needed(label) || left.has(label))?;
        let batch = left.labels_where(|label| right.has(label) && is_needed(label));
        let inner = left.labels_where(|label| !is_needed(label));
        let rows = left.labels_where(|label| !right.has(label));
        let columns = right.labels_where(|label| !left.has(label));
        let shape = [&left.sizes(&batch)[..], &left.sizes(&rows), &right.sizes(&columns)].concat();
        Layout::contiguous(&shape)?;
        let a = left.grouped([&batch, &rows, &inner])?;
        let b = right.grouped([&batch, &inner, &columns])?;
        let product = if inner.is_empty() { a.mul(b)? } else { a.matmul(&b)? };
        Ok(Term { tensor: product.reshaped(&shape)?, labels: [batch, rows, columns].concat() })
    }
}
