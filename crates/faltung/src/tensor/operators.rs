//! `+ - * /`, which panic where their methods return an error.

use std::ops::{Add, AddAssign, Div, DivAssign, Mul, MulAssign, Neg, Sub, SubAssign};

use crate::{Result, Tensor};

#[track_caller]
#[inline]
fn or_panic<T>(result: Result<T>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{error}"),
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident, $assign:ident $assign_method:ident $in_place:ident;)*) => {$(
        operators!(@binary $trait $method, [T: Into<Tensor>] Tensor, T);
        operators!(@binary $trait $method, [T: Into<Tensor>] &Tensor, T);
        operators!(@numbers $trait $method, f32, f64, i32, i64);

        impl<T: Into<Tensor>> $assign<T> for Tensor {
            #[track_caller]
            fn $assign_method(&mut self, other: T) {
                or_panic(self.$in_place(other));
            }
        }
    )*};
    (@numbers $trait:ident $method:ident, $($number:ty),*) => {$(
        operators!(@binary $trait $method, [] $number, Tensor);
        operators!(@binary $trait $method, [] $number, &Tensor);
    )*};
    (@binary $trait:ident $method:ident, [$($generics:tt)*] $left:ty, $right:ty) => {
        impl<$($generics)*> $trait<$right> for $left {
            type Output = Tensor;

            #[track_caller]
            fn $method(self, other: $right) -> Tensor {
                or_panic(Tensor::$method(&self.into(), other))
            }
        }
    };
}

operators! {
    Add add, AddAssign add_assign add_;
    Sub sub, SubAssign sub_assign sub_;
    Mul mul, MulAssign mul_assign mul_;
    Div div, DivAssign div_assign div_;
}

impl Neg for &Tensor {
    type Output = Tensor;

    #[track_caller]
    fn neg(self) -> Tensor {
        or_panic(Tensor::neg(self))
    }
}

impl Neg for Tensor {
    type Output = Tensor;

    #[track_caller]
    fn neg(self) -> Tensor {
        -&self
    }
}
