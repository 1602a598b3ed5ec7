//! More elements than 32 bits count. Each test takes up to 9 GiB of memory:
//! `cargo test --test huge -- --ignored --test-threads 1`

use faltung::{Conv, Create, DType, Result, Tensor};

const LEN: usize = (1 << 31) + (1 << 20);

/// Ones, but for the last element.
fn ones_ending_in(last: i32, dtype: DType) -> Result<Tensor> {
    let mut all = Tensor::ones_with([LEN], Create::new().dtype(dtype))?;
    all.slice_scatter_(last, 0, -1..)?;
    Ok(all)
}

#[test]
#[ignore = "needs 9 GiB"]
fn convolution() -> Result<()> {
    let (x, options) = (ones_ending_in(7, DType::F16)?, Conv::new().padding(1));
    let x = x.reshape((1, -1, 1024, 8))?.permute([0, 3, 1, 2])?;
    let w = Tensor::ones_with([8, 8, 3, 3], Create::like(&x))?;
    let y = x.conv2d(&w, None, options)?;
    assert_eq!(y.numel(), LEN);
    let corner = y.select(1, 7)?.slice(1, -3..)?.slice(2, -3..)?;
    assert_eq!(corner, [[[72., 72., 48.], [72., 78., 54.], [48., 54., 38.]]]);
    let inner = y.slice(2, 1..)?.slice(2, ..-2)?.narrow(3, 1, 1022)?;
    assert!(inner.min()? == 72. && inner.max()? == 72.);
    Ok(())
}

#[test]
#[ignore = "needs 3 GiB"]
fn reduction() -> Result<()> {
    let x = ones_ending_in(9, DType::U8)?;
    assert_eq!(x.sum(..)?, LEN as i64 + 8);
    assert_eq!(x.argmax(0)?, LEN as i64 - 1);
    assert_eq!(x.reshape([-1, 2])?.amax(0)?, [1, 9]);
    Ok(())
}
