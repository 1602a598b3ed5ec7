//! Views against the positions of their elements, listed one by one.

use faltung_core::Layout;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn positions(layout: &Layout) -> Vec<isize> {
    let dims = layout.shape().iter().zip(layout.strides());
    dims.fold(vec![layout.offset() as isize], |starts, (&size, &stride)| {
        let line = |start| (0..size as isize).map(move |i| start + i * stride);
        starts.into_iter().flat_map(line).collect()
    })
}

/// Permuted views with steps of either sign.
fn views() -> impl Strategy<Value = Layout> {
    let dim = (1usize..7, prop::sample::select(&[1isize, 1, 1, 2, -1][..]), any::<u8>());
    prop::collection::vec(dim, 0..5).prop_map(|dims| {
        let shape: Vec<usize> = dims.iter().map(|dim| dim.0).collect();
        let mut view = Layout::contiguous(&shape).unwrap();
        for (dim, &(size, step, _)) in dims.iter().enumerate() {
            let start = if step < 0 { size - 1 } else { 0 };
            view = view.slice(dim, start, size.div_ceil(step.unsigned_abs()), step);
        }
        let mut order: Vec<usize> = (0..dims.len()).collect();
        order.sort_by_key(|&dim| dims[dim].2 / 128);
        view.permute(&order)
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn reshape_is_a_view_exactly_when_strides_can_describe_it(view in views(), a in 1usize..7) {
        let wanted = positions(&view);
        let rows = (1..=a).rfind(|rows| wanted.len().is_multiple_of(*rows)).unwrap();
        let columns = wanted.len() / rows;
        let step = |to: usize| wanted.get(to).map_or(0, |position| position - wanted[0]);
        let possible = wanted.iter().enumerate().all(|(i, &position)| {
            let (row, column) = ((i / columns) as isize, (i % columns) as isize);
            position == wanted[0] + row * step(columns) + column * step(1)
        });
        let reshaped = view.reshape(&[rows, 1, columns]).unwrap();
        prop_assert_eq!(reshaped.as_ref().map(positions), possible.then_some(wanted));
    }

    #[test]
    fn extent_and_density_describe_the_positions(view in views()) {
        let mut all = positions(&view);
        let in_a_row = |all: &[isize]| all.windows(2).all(|pair| pair[1] == pair[0] + 1);
        prop_assert_eq!(view.is_contiguous(), in_a_row(&all));
        all.sort();
        prop_assert_eq!(view.extent() as isize, all[all.len() - 1] + 1);
        prop_assert!(!view.is_dense() || in_a_row(&all));
        prop_assert!(view.dense_like(view.shape()).unwrap().is_dense());
    }
}

#[test]
fn sizes_that_overflow_are_refused_even_beside_a_zero() {
    for shape in [[usize::MAX, 2, 1], [1 << 31, 0, 1 << 31]] {
        assert!(Layout::contiguous(&shape).unwrap_err().to_string().contains("overflows"));
    }
}
