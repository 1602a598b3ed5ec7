//! Other dtypes than `f32`, and numbers that are not ordinary.

use faltung::{Conv, DType, ErrorKind, Pool, Result, Tensor};

use crate::Suite;

type Unary = fn(&Tensor) -> Result<Tensor>;
type Binary = fn(&Tensor, &Tensor) -> Result<Tensor>;

macro_rules! unary {
    ($($name:ident)*) => { [$((stringify!($name), Tensor::$name as Unary)),*] };
}

macro_rules! binary {
    ($($name:ident)*) => { [$((stringify!($name), (|x, y| Tensor::$name(x, y)) as Binary)),*] };
}

pub fn special_values(suite: &Suite) {
    let numbers = [
        0.0,
        -0.0,
        1.0,
        -1.0,
        0.5,
        -2.5,
        3.0,
        1e-6,
        30.0,
        -100.0,
        f32::INFINITY,
        f32::NEG_INFINITY,
        f32::NAN,
    ];
    let x = &Tensor::new(numbers).unwrap();
    for (name, function) in unary!(neg abs sign sqrt rsqrt reciprocal exp log log1p sin cos tanh sigmoid erf
        floor ceil round relu relu6 isnan isfinite nan_to_num softplus)
    {
        suite.check_values(name, [x], |[x]| function(x));
    }
    let y = &x.unsqueeze(1).unwrap();
    for (name, function) in binary!(add sub mul div pow maximum minimum eq ne lt le gt ge) {
        suite.check_values(name, [x, y], |[x, y]| function(x, y));
    }
    let pairs = &x.add(y).unwrap().slice(1, ..12).unwrap();
    on_lines(suite, pairs);
    suite.check_values("softmax", [pairs], |[x]| x.softmax(0));
}

pub fn integers(suite: &Suite) {
    for dtype in [DType::U8, DType::I32, DType::I64] {
        let random = |shape| {
            Tensor::randint(if dtype == DType::U8 { 1 } else { -9 }, 9, shape)?.to_dtype(dtype)
        };
        let (x, y) = (&random([13, 70]).unwrap(), random([1, 70]).unwrap());
        let y = &y.masked_fill(&y.eq(0).unwrap(), 3).unwrap();
        for (name, function) in
            binary!(add sub mul div div_trunc div_floor fmod remainder maximum minimum eq lt)
        {
            suite.check_values(name, [x, y], |[x, y]| function(x, y));
        }
        for (name, function) in unary!(neg abs sign square relu sqrt logical_not) {
            suite.check_values(name, [x], |[x]| function(x));
        }
        suite.check_values("pow", [x], |[x]| x.pow(3));
        suite.check_values("any", [x], |[x]| x.gt(7)?.any(0)?.logical_xor(&x.gt(-9)?.all(0)?));
        on_lines(suite, x);
    }
}

pub fn narrow_floats(suite: &Suite) {
    for dtype in [DType::F16, DType::BF16] {
        let random = |shape: &[usize]| Tensor::randn(shape).unwrap().to_dtype(dtype).unwrap();
        let (x, w) = (&random(&[2, 9, 7, 11]), &random(&[10, 9, 3, 3]));
        suite.check_values("exp", [x], |[x]| x.exp()?.mul(x));
        suite.check_values("conv2d", [x, w], |[x, w]| {
            x.conv2d(w, None, Conv::new().padding(1))?.relu()
        });
        suite.check_values("matmul", [x], |[x]| x.matmul(&x.transpose(2, 3)?));
        suite.check_values("softmax", [x], |[x]| x.softmax(-1));
        suite.check_values("cat", [x], |[x]| Tensor::cat(&[x, &x.narrow(3, 1, 3)?], 3));
        on_lines(suite, &random(&[13, 71]));
    }
}

pub fn conversions(suite: &Suite) {
    let dtypes =
        [DType::Bool, DType::U8, DType::I32, DType::I64, DType::F16, DType::BF16, DType::F32];
    let numbers = Tensor::new([[0.0f32, 0.4, 1.0], [2.7, 100.3, 250.0]]).unwrap();
    for (from, to) in dtypes.into_iter().flat_map(|from| dtypes.map(|to| (from, to))) {
        suite.check_values(&format!("to {to}"), [&numbers.to_dtype(from).unwrap()], |[x]| {
            x.to_dtype(to)
        });
    }
    // A device need not compute in `f64`, but must not round it.
    let exact = Tensor::new([0.1f64, 1e300]).unwrap().to_device(suite.device).unwrap();
    assert_eq!(exact.mul(2).unwrap().to_vec::<f64>().unwrap(), [0.2, 2e300]);
}

pub fn bad_indices(suite: &Suite) {
    let place = |tensor: Result<Tensor>| tensor.unwrap().to_device(suite.device).unwrap();
    let table = place(Tensor::ones([3, 2]));
    for ids in [[0, 3], [-1, 0]].map(|ids| place(Tensor::new(ids))) {
        let calls: [Binary; 2] =
            [Tensor::embedding, |ids, table| table.narrow(0, 0, 2)?.embedding_grad(ids, 3)];
        for call in calls {
            let error = call(&ids, &table).and_then(|rows| rows.to_vec::<f32>()).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Index, "{error}");
        }
    }
    assert_eq!(table.sum(..).unwrap(), 6.0);
}

/// What looks along the rows and the columns of a matrix.
#[track_caller]
fn on_lines(suite: &Suite, x: &Tensor) {
    for dim in [0, 1] {
        suite.check_values("sum", [x], |[x]| x.sum(dim));
        suite.check_values("cumsum", [x], |[x]| x.cumsum(dim));
        suite.check_values("amax", [x], |[x]| x.amax(dim));
        suite.check_values("amin", [x], |[x]| x.amin(dim));
        suite.check_values("argmax", [x], |[x]| x.argmax(dim));
        suite.check_values("argmin", [x], |[x]| x.argmin(dim));
        suite.check_values("argsort", [x], |[x]| x.argsort(dim, dim == 0));
    }
    suite.check_values("max_pool1d", [x], |[x]| x.max_pool1d(Pool::new(3).padding(1)));
}
