//! The three passes of convolution.
//!
//! A call becomes a [`Problem`]. The [`Planner`] picks the algorithm that the cost model expects to
//! end first, and makes a [`Plan`] with its blocking and thread split, which is then run.
//!
//! Most algorithms have only a forward pass and a weight gradient, since an input gradient is a few
//! forward passes: see [`Problem::phases`].

mod cost;
mod depthwise;
mod direct;
mod dot;
mod fft;
mod plan;
mod problem;
mod rounding;
mod winograd;

use faltung_core::{Array, Buffer, ConvCall, DType, Layout, Map, Pass, Result, ensure};
pub use plan::Algorithm;
use plan::{Context, Plan, Planner};
use problem::Problem;
use rounding::{Doubt, FILL, is_structured};

use crate::gemm::Epilogue;
use crate::ops::elementwise;
use crate::runtime::Cpu;
use crate::runtime::memory::{PackedCache, Storage};
use crate::simd::wide;
use crate::view::{Address, Output, Prologue, copy};

/// A call whose sums are not empty, as the kernels see it.
struct Convolution<'a> {
    call: ConvCall<'a>,
    result: Address,
    layout: &'a Layout,
    /// The call's pass, except that an input gradient of stride 1 is a forward pass.
    pass: Pass,
    problem: Problem,
    planner: Planner,
    cache: Option<&'a PackedCache>,
}

impl Cpu {
    /// Runs a pass by the best algorithm, or for a test by one of its
    /// [`conv_algorithms`](Cpu::conv_algorithms).
    #[doc(hidden)]
    pub fn conv_by(
        self,
        call: &ConvCall,
        layout: &Layout,
        algorithm: Option<Algorithm>,
    ) -> Result<Buffer> {
        self.convolve(None, call, layout, algorithm)
    }

    /// Runs the forward pass on the input that `prologue` computes, of which the call's first operand has only
    /// the shape. It answers `Unsupported` if that input holds values that need special care.
    pub fn conv_after(
        self,
        prologue: &Prologue,
        call: &ConvCall,
        layout: &Layout,
    ) -> Result<Buffer> {
        assert!(call.pass == Pass::Forward && call.operands[0].dtype == DType::F32);
        assert!(prologue.has_shape(call.operands[0].shape()));
        self.convolve(Some(prologue), call, layout, None)
    }

    fn convolve(
        self,
        prologue: Option<&Prologue>,
        call: &ConvCall,
        layout: &Layout,
        algorithm: Option<Algorithm>,
    ) -> Result<Buffer> {
        let dtype = call.operands[0].dtype;
        let output = Output::new(dtype, layout)?;
        let bias = call.bias.map(|bias| {
            assert!(bias.shape() == &layout.shape()[1..2]);
            copy::arranged(self, bias, wide(dtype), &Layout::contiguous(bias.shape())?)
        });
        let residual = call.residual.map(|residual| copy::arranged(self, residual, dtype, layout));
        let (bias, residual) = (bias.transpose()?, residual.transpose()?);
        let Some(convolution) = Convolution::after(prologue, self, call, output.address(), layout)
        else {
            return without_terms(self, call, layout);
        };
        let [bias, residual] = [&bias, &residual].map(|array| array.as_deref().map(Address::of));
        let epilogue = Epilogue { bias, residual, activation: call.activation };
        let plan = convolution.plan(algorithm)?;
        // SAFETY: the shapes are the geometry's, and each plan writes all of the new output.
        unsafe {
            let mut doubt = plan.run(Context { epilogue, cache: convolution.cache })?;
            let needs_input = prologue.is_some() && doubt != Doubt::None;
            ensure!(!needs_input, Unsupported, "a repair needs the stored input");
            if prologue.is_none() && plan.has_transform() && convolution.hides_fill() {
                doubt = Doubt::Fill;
            }
            convolution.repair(doubt, epilogue)?;
            Ok(output.finish())
        }
    }

    /// Each algorithm that can run the call, with its estimated cycles.
    #[doc(hidden)]
    pub fn conv_algorithms(self, call: &ConvCall, layout: &Layout) -> Vec<(Algorithm, f64)> {
        let result = Address::zero(call.operands[0].dtype);
        let Some(own) = Convolution::new(self, call, result, layout) else { return Vec::new() };
        let candidates = own.planner.candidates(own.pass, &own.problem);
        candidates.iter().map(|(algorithm, work)| (*algorithm, work.split(self).cycles)).collect()
    }
}

/// The name of the plan for a call, as the profiler shows it.
pub(crate) fn describe(cpu: Cpu, call: &ConvCall, layout: &Layout) -> String {
    let convolution = Convolution::new(cpu, call, Address::zero(call.operands[0].dtype), layout);
    convolution.and_then(|own| own.plan(None).ok()).map_or("none".into(), |plan| plan.to_string())
}

/// The result when every sum is empty: the epilogue of zeros.
fn without_terms(cpu: Cpu, call: &ConvCall, layout: &Layout) -> Result<Buffer> {
    let dtype = call.operands[0].dtype;
    // SAFETY: zeros are written everywhere.
    let zeros = unsafe { copy::zeroed(cpu, dtype, layout)?.finish() };
    let mut result = Array::new(zeros, dtype, layout.clone());
    let mut update = |op, inputs: &[&Array]| elementwise::update(cpu, op, &mut result, inputs);
    if let Some(bias) = call.bias {
        let mut shape = vec![1; layout.rank() - 1];
        shape[0] = bias.shape()[0];
        let column = bias.layout.reshape(&shape)?.expect("adding axes of size 1 takes no copy");
        update(Map::Add, &[&bias.view(column)])?;
    }
    call.residual.map_or(Ok(()), |residual| update(Map::Add, &[residual]))?;
    call.activation.map_or(Ok(()), |op| update(op, &[]))?;
    Ok(result.buffer)
}

impl<'a> Convolution<'a> {
    /// `None` if every sum is empty.
    fn new(cpu: Cpu, call: &ConvCall<'a>, result: Address, layout: &'a Layout) -> Option<Self> {
        Convolution::after(None, cpu, call, result, layout)
    }

    /// The same with a prologue, which must live for as long as the convolution is run.
    fn after(
        prologue: Option<&Prologue>,
        cpu: Cpu,
        call: &ConvCall<'a>,
        result: Address,
        layout: &'a Layout,
    ) -> Option<Self> {
        let ConvCall { pass, geometry, operands, .. } = *call;
        let shapes = geometry.operand_shapes(pass);
        assert!(shapes.iter().map(|shape| &shape[..]).eq(operands.map(Array::shape)));
        assert!(*geometry.result_shape(pass) == *layout.shape());
        let [mut a, b] = operands.map(|operand| (Address::of(operand), &operand.layout));
        let computed = prologue.and_then(|_| Layout::channels_last(a.1.shape()).ok());
        a.1 = computed.as_ref().unwrap_or(a.1);
        let c = (result, layout);
        if [a, b, c].iter().any(|(_, layout)| layout.numel() == 0) {
            return None;
        }
        let (pass, mut problem) = match pass {
            Pass::Forward => (pass, Problem::new(geometry, [a, b, c])),
            Pass::WeightGrad => (pass, Problem::new(geometry, [a, c, b])),
            Pass::InputGrad => {
                let problem = Problem::new(geometry, [c, b, a]);
                problem.mirror().map_or((pass, problem), |mirror| (Pass::Forward, mirror))
            }
        };
        if let Some(prologue) = prologue {
            let input = if pass == Pass::Forward { &mut problem.x } else { &mut problem.y };
            *input = input.computed_by(prologue);
        }
        let (weight, dtype) = (Storage::of(&operands[1].buffer), wide(result.dtype));
        let is_cached = call.lasting_weight && pass != Pass::WeightGrad && !weight.is_shared();
        // Those who ask for `f64` want its precision more than its speed.
        let transforms = !call.direct && dtype == DType::F32;
        let planner = Planner { cpu, dtype, transforms, is_cached };
        let cache = is_cached.then(|| weight.packed());
        Some(Convolution { call: *call, result, layout, pass, problem, planner, cache })
    }

    /// The plan by `algorithm` or the best one, unless that is a transform and the kernel needs a
    /// plain sum.
    fn plan(&self, algorithm: Option<Algorithm>) -> Result<Plan> {
        let Convolution { call, pass, ref problem, planner, cache, .. } = *self;
        let plan = planner.plan(pass, problem, algorithm);
        let (cpu, kernel) = (planner.cpu, call.operands[1]);
        // SAFETY: the call's second operand is the problem's kernel.
        let is_structured = || unsafe { is_structured(cpu, pass, problem, kernel, cache) };
        if plan.has_transform() && is_structured()? {
            return Ok(Planner { transforms: false, ..planner }.plan(pass, problem, None));
        }
        Ok(plan)
    }

    /// Whether the input has a fill value that a transform may not have read. Its sample must be redone
    /// all the same, as it would be if another sample raised the doubt.
    fn hides_fill(&self) -> bool {
        let reads_all = match self.pass {
            Pass::InputGrad => self.problem.phases().all(|phase| phase.reads_all_pixels()),
            _ => self.problem.reads_all_pixels(),
        };
        !reads_all && rounding::reaches(self.planner.cpu, self.call.operands[0], FILL)
    }

    /// Checks the operands for the values that `doubt` suspects, and recomputes what they have
    /// spoiled by a plain sum. Samples are redone one by one, so that the values of one never
    /// change how another rounds.
    ///
    /// # Safety
    /// The result is writable, and the epilogue is readable.
    unsafe fn repair(&self, doubt: Doubt, epilogue: Epilogue) -> Result<()> {
        let (cpu, [input, kernel]) = (self.planner.cpu, self.call.operands);
        let lanes = cpu.isa.lanes(self.planner.dtype);
        let reaches = |array: &Array, limit| rounding::reaches(cpu, array, limit);
        let redo = |own: &Convolution, epilogue, skips_padding: bool| {
            let algorithm = match depthwise::LaneLayout::new(lanes, &own.problem) {
                Some(_) => Algorithm::Depthwise,
                None if skips_padding => Algorithm::Cropped,
                None => Algorithm::Direct,
            };
            let planner = Planner { transforms: false, is_cached: false, ..own.planner };
            let plan = planner.plan(own.pass, &own.problem, Some(algorithm));
            // SAFETY: the caller's promise, for all of the call or one sample of it.
            unsafe { plan.run(Context { epilogue, cache: None }).map(drop) }
        };
        let is_weight_grad = self.pass == Pass::WeightGrad;
        match doubt {
            Doubt::None => Ok(()),
            _ if reaches(kernel, f32::INFINITY) => redo(self, epilogue, true),
            // A weight gradient sums over all samples. This also catches infinity in `x` times the
            // padding of `y`, which a mirrored one has.
            _ if is_weight_grad && reaches(input, FILL) => redo(self, epilogue, false),
            Doubt::Padding => Ok(()),
            Doubt::Fill if reaches(kernel, FILL) => redo(self, epilogue, false),
            Doubt::Fill => (0..self.call.geometry.batch).try_for_each(|index| {
                let sample = input.view(input.layout.slice(0, index, 1, 1));
                if !reaches(&sample, FILL) {
                    return Ok(());
                }
                let mut geometry = *self.call.geometry;
                geometry.batch = 1;
                let call = ConvCall::new(self.call.pass, &geometry, [&sample, kernel]);
                let layout = self.layout.slice(0, index, 1, 1);
                let result = self.result.add(layout.offset());
                let own = Convolution::new(cpu, &call, result, &layout).expect("it has terms");
                let residual = epilogue.residual.map(|residual| residual.add(layout.offset()));
                redo(&own, Epilogue { residual, ..epilogue }, false)
            }),
        }
    }
}
