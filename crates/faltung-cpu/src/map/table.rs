//! The formula of each elementwise operation.

use std::mem::MaybeUninit;

use faltung_core::{Map, Result, bail};

use crate::math::Real;
use crate::number::Number;
use crate::simd::{Isa, vectorize};

pub(super) const MAX_OPERANDS: usize = 3;

type Operands<'a, T> = [&'a [T]; MAX_OPERANDS];

pub(super) trait Apply: Number {
    /// Fills `results` with `op` of the operands, which are as long.
    fn apply(
        isa: Isa,
        op: Map,
        operands: Operands<Self>,
        results: &mut [MaybeUninit<Self>],
    ) -> Result<()>;
}

/// Turns each row into a loop that the compiler vectorises. Is `false` if no row matches.
macro_rules! table {
    ($op:ident, $operands:ident, $results:ident; $($row:pat => |$($x:ident),+| $formula:expr,)*) => {
        match $op {
            $($row => {
                let [$($x,)+ ..] = $operands;
                $(let $x = &$x[..$results.len()];)+
                for i in 0..$results.len() {
                    $(let $x = $x[i];)+
                    $results[i].write($formula);
                }
                true
            })*
            _ => false,
        }
    };
}

#[inline(always)]
fn flag<T: Number>(condition: bool) -> T {
    if condition { T::ONE } else { T::ZERO }
}

#[inline(always)]
fn on_numbers<T: Number>(op: Map, operands: Operands<T>, results: &mut [MaybeUninit<T>]) -> bool {
    table! { op, operands, results;
        Map::Relu => |a| if a < T::ZERO { T::ZERO } else { a },
        Map::Add => |a, b| a.plus(b),
        Map::AddScaled(factor) => |a, b| a.plus(T::narrow(factor).times(b)),
        Map::Sub => |a, b| a.minus(b),
        Map::Mul => |a, b| a.times(b),
        Map::Eq => |a, b| flag(a == b),
        Map::Ne => |a, b| flag(a != b),
        Map::Lt => |a, b| flag(a < b),
        Map::Le => |a, b| flag(a <= b),
        Map::Where => |a, b, c| if a != T::ZERO { b } else { c },
    }
}

#[inline(always)]
fn on_reals<T: Real>(op: Map, operands: Operands<T>, results: &mut [MaybeUninit<T>]) -> bool {
    table! { op, operands, results;
        Map::Neg => |a| -a,
        Map::Sqrt => |a| a.sqrt(),
        Map::Exp => |a| a.exp(),
        Map::Log => |a| a.log(),
        Map::Div => |a, b| a / b,
        Map::ReluGrad => |a, b| if b <= T::ZERO { T::ZERO } else { a },
    }
}

#[inline(always)]
fn on_integers(op: Map, operands: Operands<i64>, results: &mut [MaybeUninit<i64>]) -> bool {
    table! { op, operands, results;
        Map::Neg => |a| a.wrapping_neg(),
    }
}

macro_rules! apply {
    ($($type:ty: $own:ident),*) => {$(
        impl Apply for $type {
            fn apply(
                isa: Isa,
                op: Map,
                operands: Operands<$type>,
                results: &mut [MaybeUninit<$type>],
            ) -> Result<()> {
                if !vectorize!(isa, |_| on_numbers(op, operands, results) || $own(op, operands, results)) {
                    bail!(Unsupported, "{op:?} is not defined on {}", stringify!($type));
                }
                Ok(())
            }
        }
    )*};
}

apply!(f32: on_reals, f64: on_reals, i64: on_integers);
