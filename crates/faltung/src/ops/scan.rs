//! Running totals along a dimension.

use faltung_core::{Line, Result};

use super::along_dim::map_lines;
use super::elementwise::as_float;
use super::named;
use crate::Tensor;
use crate::autograd::Record;
use crate::trace::{self, Op};

impl Tensor {
    /// The running sum along `dim`. That of integers or `bool`s is `i64`.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([1, 2, 3])?.cumsum(0)?, [1, 3, 6]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn cumsum(&self, dim: isize) -> Result<Tensor> {
        named("cumsum", || {
            if trace::is_traced(self) {
                return self.traced_along(dim, Op::CumSum, &|x| x.cumsum(dim));
            }
            self.along(dim, |lines| {
                Record::new("cumsum", &map_lines(Line::CumSum, lines, lines.shape()[1])?)
                    .input(lines, [], |grad, []| grad.flip(1)?.cumsum(1)?.flip(1))
                    .finish()
            })
        })
    }

    /// The running product along `dim`. That of integers or `bool`s is `i64`.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([2., 3., 4.])?.cumprod(0)?, [2., 6., 24.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn cumprod(&self, dim: isize) -> Result<Tensor> {
        named("cumprod", || {
            // The rule never divides by an element, so it is right at zeros too.
            self.scan("cumprod", Line::CumProd, dim, |grad, x, y| {
                let (first, rest) = (y.narrow(1, 0, 1)?.ones_like()?, y.slice(1, ..-1)?);
                Tensor::cat(&[first, rest], 1)?.mul(discounted_sums(grad, &x.slice(1, 1..)?)?)
            })
        })
    }

    /// The logarithm of the running sum of the exponentials along `dim`, without overflow.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([0., 1000.])?.logcumsumexp(0)?, [0., 1000.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn logcumsumexp(&self, dim: isize) -> Result<Tensor> {
        named("logcumsumexp", || {
            let input = self.to_dtype(as_float(self.dtype()))?;
            input.scan("logcumsumexp", Line::LogCumSumExp, dim, |grad, x, y| {
                let factors = y.slice(1, ..-1)?.sub(y.slice(1, 1..)?)?.exp()?;
                x.sub(y)?.exp()?.mul(discounted_sums(grad, &factors)?)
            })
        })
    }

    /// Runs `op` along `dim`. Its gradient is `rule(grad, input, output)`, on lines that are not
    /// empty.
    fn scan(
        &self,
        name: &'static str,
        op: Line,
        dim: isize,
        rule: fn(&Tensor, &Tensor, &Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let totals = self.widened()?.along(dim, |lines| {
            let output = &map_lines(op, lines, lines.shape()[1])?;
            Record::new(name, output)
                .input(lines, [lines, output], move |grad, [x, y]| {
                    if grad.numel() == 0 { Ok(grad.clone()) } else { rule(grad, x, y) }
                })
                .finish()
        });
        totals?.to_dtype(op.result_dtype(self.dtype()))
    }
}

/// Solves `s[i] = terms[i] + factors[i] s[i + 1]` along dimension 1, where there is one factor
/// fewer than terms. Each pass doubles the number of terms that a sum has taken in.
fn discounted_sums(terms: &Tensor, factors: &Tensor) -> Result<Tensor> {
    let (mut sums, mut factors, mut reach) = (terms.clone(), factors.clone(), 1);
    while factors.size(1)? > 0 {
        let further = factors.mul(sums.slice(1, reach..)?)?;
        sums = sums.add(further.pad([0, 0, 0, reach])?)?;
        factors = factors.slice(1, ..-reach)?.mul(factors.slice(1, reach..)?)?;
        reach *= 2;
    }
    Ok(sums)
}
