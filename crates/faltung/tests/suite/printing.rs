//! Tensors as text.

use faltung::{Result, Tensor};

#[test]
fn tensors_read_like_numpys() -> Result<()> {
    let cases = [
        (Tensor::new(2.5)?, "2.5"),
        (Tensor::zeros([2, 0])?, "[]"),
        (Tensor::new([0.1f32, f32::NAN, -f32::INFINITY])?, "[ 0.1  nan -inf]"),
        (Tensor::new([1.5e-7, 200.])?, "[1.5e-07 2.0e+02]"),
        (Tensor::new([(1i64 << 62) + 1])?, "[4611686018427387905]"),
        (Tensor::new([[[true]], [[false]]])?, "[[[ true]]\n\n [[false]]]"),
    ];
    for (tensor, text) in cases {
        assert_eq!(tensor.to_string(), text);
    }
    assert_eq!(format!("{:.2}", Tensor::new([1., 2.346])?), "[1.00 2.35]");
    assert!(
        Tensor::arange(0, 100, 1)?.to_string().lines().all(|line| (5..=80).contains(&line.len()))
    );
    Ok(())
}

#[test]
fn a_huge_view_shows_its_edges_without_being_copied() -> Result<()> {
    let (row, gap) = ("[0, 1, 2, ..., 7, 8, 9]", ",\n        ");
    let rows = [row, row, row, "...", row, row, row].join(gap);
    assert_eq!(
        format!("{:?}", Tensor::arange(0, 10, 1)?.expand([1i64 << 40, 10])?),
        format!("tensor([{rows}], shape [1099511627776, 10], i64)")
    );
    Ok(())
}
