use faltung::autograd::grad;
use faltung::{Create, DType, Result, Tensor};

use crate::{assert_close, passes};

#[test]
fn values() {
    passes("collectives::values", &[1, 3], |world, _| {
        let (rank, size) = (world.rank(), world.size());
        for dtype in [DType::F16, DType::BF16, DType::F32, DType::F64, DType::I64] {
            // The longest takes several messages.
            for shape in [[0, 2], [2, 1], [7, 3], [5, 1_000_003]] {
                let all = Tensor::randint(-9, 9, [size, shape[1], shape[0]])?
                    .to_dtype(dtype)?
                    .transpose(1, 2)?;
                let (own, sum) = (&all.select(0, rank)?, all.sum(0)?);
                assert_eq!(world.all_reduce(own)?, sum);
                assert_eq!(world.broadcast(own, size - 1)?, all.select(0, -1)?);
                let part = world.reduce_scatter(own)?;
                assert_eq!(
                    (part.dtype(), part.shape()[0]),
                    (dtype, (shape[0] + size - 1 - rank) / size)
                );
                assert_eq!(world.all_gather(&part)?, sum);
            }
        }
        Ok(())
    });
}

#[test]
fn gradients_are_adjoint() {
    passes("collectives::gradients_are_adjoint", &[3], |world, _| {
        faltung::manual_seed(world.rank() as u64);
        let randn = |shape: &[usize]| Tensor::randn_with(shape, Create::new().dtype(DType::F64));
        let check = |rows: usize, function: &dyn Fn(&Tensor) -> Result<Tensor>| {
            let x = randn(&[rows, 2])?.requires_grad()?;
            let y = function(&x)?;
            let own = y.mul(randn(y.shape())?)?.sum(..)?;
            let claimed = grad(&own, &[&x])?[0].mul(x.detach())?.sum(..)?;
            assert_close(
                "the sums",
                &world.all_reduce(&claimed)?,
                &world.all_reduce(&own.detach())?,
            );
            Ok(())
        };
        check(4, &|x| world.all_reduce(x))?;
        check(4, &|x| world.broadcast(x, 1))?;
        check(world.rank(), &|x| world.all_gather(x))?;
        check(4, &|x| world.reduce_scatter(x))
    });
}

#[test]
#[ignore = "needs 18 GiB"]
fn huge() {
    passes("collectives::huge", &[2], |world, _| {
        let len = (1 << 31) + 6;
        let mut own = Tensor::ones_with([len], Create::new().dtype(DType::F16))?;
        own.slice_scatter_(
            Tensor::new([5.0 + world.rank() as f32])?.to_dtype(DType::F16)?,
            0,
            -1..,
        )?;
        let ends =
            |tensor: Tensor| Tensor::cat(&[tensor.slice(0, ..1)?, tensor.slice(0, -2..)?], 0);
        assert_eq!(ends(world.all_reduce(&own)?)?, [2.0, 2.0, 11.0]);
        assert_eq!(ends(world.broadcast(&own, 1)?)?, [1.0, 1.0, 6.0]);
        let part = world.reduce_scatter(&own)?;
        drop(own);
        assert_eq!(ends(world.all_gather(&part)?)?, [2.0, 2.0, 11.0]);
        Ok(())
    });
}
