//! The layers of `layers.csv`, and how one pass is timed.

use std::time::{Duration, Instant};

use faltung_core::{Array, Axis, ConvCall, ConvGeometry, DType, Layout, Pass, Result};
use faltung_cpu::{Cpu, Distribution};

pub struct Layer {
    pub name: &'static str,
    pub geometry: ConvGeometry,
    /// The geometry's passes that are the layer's forward pass, input gradient and weight gradient.
    pub passes: [Pass; 3],
}

pub fn all() -> Vec<Layer> {
    include_str!("../../layers.csv").lines().skip(1).map(parse).collect()
}

fn parse(line: &'static str) -> Layer {
    let fields: Vec<&str> = line.split(',').collect();
    let sizes = |column: usize| fields[column].split('x').map(|size| size.parse().expect("a size"));
    let [batch, inputs, outputs, stride, padding, dilation, groups, transposed]: [usize; 8] =
        [2, 3, 4, 7, 8, 9, 10, 11].map(|column| sizes(column).product());
    let mut passes = [Pass::Forward, Pass::InputGrad, Pass::WeightGrad];
    let mut channels = [inputs / groups, outputs / groups];
    passes.swap(0, transposed);
    channels.swap(0, transposed);
    let axis = |(size, kernel)| match transposed {
        0 => Axis::new(size, kernel, stride, dilation, [padding as isize; 2]),
        _ => Axis::transposed(size, kernel, stride, dilation, [padding as isize; 2], 0),
    };
    let axes: Vec<Axis> = sizes(5).zip(sizes(6)).map(|own| axis(own).expect("it fits")).collect();
    Layer { name: fields[1], geometry: ConvGeometry::new(batch, groups, channels, &axes), passes }
}

/// One pass of a layer, with random channels-last operands.
pub struct Case {
    geometry: ConvGeometry,
    pass: Pass,
    operands: [Array; 2],
    /// Whether packed weights are kept from call to call, as in inference.
    is_cached: bool,
    pub layout: Layout,
}

impl Case {
    pub fn new(geometry: ConvGeometry, pass: Pass, is_cached: bool) -> Result<Case> {
        let [a, b] = geometry.operand_shapes(pass).map(|shape| -> Result<Array> {
            let values = Cpu::detect()?.random(Distribution::Normal, [0; 4], DType::F32, &shape)?;
            Ok(values.view(Layout::channels_last(&shape)?))
        });
        let layout = Layout::channels_last(&geometry.result_shape(pass))?;
        Ok(Case { geometry, pass, operands: [a?, b?], is_cached, layout })
    }

    pub fn call(&self) -> ConvCall<'_> {
        let mut call = ConvCall::new(self.pass, &self.geometry, self.operands.each_ref());
        call.lasting_weight = self.is_cached;
        call
    }
}

/// The seconds of the fastest call of each of `count` variants, which take turns.
pub fn fastest(count: usize, mut run: impl FnMut(usize) -> Result<()>) -> Result<Vec<f64>> {
    let mut best = vec![f64::INFINITY; count];
    for variant in (0..count).cycle().take(10 * count) {
        let (end, mut calls) = (Instant::now() + Duration::from_millis(12), 0);
        while calls < 2 || Instant::now() < end {
            let start = Instant::now();
            run(variant)?;
            (best[variant], calls) = (best[variant].min(start.elapsed().as_secs_f64()), calls + 1);
        }
    }
    Ok(best)
}
