//! This test has a process to itself, since it reads the peak of all memory.

use faltung_core::{Array, Axis, Backend, ConvCall, ConvGeometry, DType, Layout, Pass};
use faltung_cpu::{Algorithm, Cpu, empty_cache, peak_memory};

#[test]
fn scratch_memory_does_not_grow_with_the_input() {
    let axis = |input, kernel: usize, stride, dilation| {
        Axis::new(input, kernel, stride, dilation, [(kernel * dilation) as isize / 2; 2]).unwrap()
    };
    // In each, one of the images takes more than 64 MiB.
    let layers = [
        ConvGeometry::new(1, 1, [32, 16], &[axis(750, 3, 1, 1); 2]),
        ConvGeometry::new(1, 1, [32, 16], &[axis(750, 3, 2, 1); 2]),
        ConvGeometry::new(1, 1, [16, 32], &[axis(600_000, 3, 1, 100_000)]),
        ConvGeometry::new(1, 16, [1, 1], &[axis(1_100_000, 33, 1, 1)]),
    ];
    let cpu = Cpu::detect().unwrap().with_threads(1);
    // Rows of both signs, since a kernel of one sign would get no transform.
    let repeated_row = |shape: &[usize]| {
        let row: Vec<f32> = (0..shape[shape.len() - 1]).map(|i| [1.0, -1.0][i % 2]).collect();
        let buffer = cpu.upload(DType::F32, bytemuck::cast_slice(&row)).unwrap();
        let layout = Layout::contiguous(&[row.len()]).unwrap().expand(shape).unwrap();
        Array::new(buffer, DType::F32, layout)
    };
    let passes = [Pass::Forward, Pass::InputGrad, Pass::WeightGrad];
    for (geometry, pass) in layers.iter().flat_map(|layer| passes.map(|pass| (layer, pass))) {
        let operands = geometry.operand_shapes(pass).map(|shape| repeated_row(&shape));
        let call = ConvCall::new(pass, geometry, operands.each_ref());
        let layout = Layout::contiguous(&geometry.result_shape(pass)).unwrap();
        let mut kinds = cpu.conv_algorithms(&call, &layout);
        kinds.reverse();
        kinds.dedup_by_key(|(algorithm, _)| std::mem::discriminant(algorithm));
        // With one channel in a group, the matrix products would take long.
        kinds.retain(|(kind, _)| {
            geometry.groups == 1 || matches!(kind, Algorithm::Depthwise | Algorithm::Fft(_))
        });
        for (algorithm, _) in kinds {
            empty_cache();
            let before = peak_memory();
            let _result = cpu.conv_by(&call, &layout, Some(algorithm)).unwrap();
            let scratch = (peak_memory() - before).saturating_sub(4 * layout.numel());
            assert!(scratch < 8 << 20, "{pass:?} by {algorithm:?} takes {scratch} bytes");
        }
    }
}
