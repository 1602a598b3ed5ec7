//! One call of a shader: the declarations that the host writes for it, its buffers and parameters.

use std::fmt::{Display, Write};

use faltung_core::{Array, DType, Map, Result, bail, ensure};

use crate::Gpu;
use crate::limits::{THREADS, count};
use crate::memory::Memory;
use crate::pipelines::Pipeline;
use crate::queue::{Dispatch, MAX_WORK};
use crate::transfer::{number, word};
use crate::walk::Walk;

/// The workgroups of one dispatch. Fewer would leave a large GPU idle, and WebGPU allows no more.
const MIN_WORKGROUPS: u64 = if cfg!(test) { 1 } else { 1024 };
const MAX_WORKGROUPS: u64 = 65535;
const PRELUDE: &str = include_str!("shaders/prelude.wgsl");
const FLOATS: &str = include_str!("shaders/floats.wgsl");
const INTEGERS: &str = include_str!("shaders/integers.wgsl");

/// The name of a shader's own file, and its text with that of the files that it needs.
pub(crate) type Shader = (&'static str, &'static str);

macro_rules! shader {
    ($name:literal $(, $part:literal)*) => {
        ($name, concat!($(include_str!(concat!("../shaders/", $part, ".wgsl")),)* include_str!(concat!("../shaders/", $name, ".wgsl"))))
    };
}
pub(crate) use shader;

/// Builds one call. For an operand `x`, the shader gets `has_x` and `fn x(at)`, which is 0 if there
/// is none. For a result, it also gets `fn set_x(at, value)`.
#[must_use]
pub(crate) struct Kernel<'a> {
    gpu: &'a Gpu,
    shader: Shader,
    /// Whether the type `T`, in which the shader computes, is `f32` and not `i32`.
    is_float: bool,
    declarations: String,
    /// The storage buffers, each with whether the shader writes it.
    buffers: Vec<(&'a wgpu::Buffer, bool)>,
    parameters: Vec<i32>,
    scalars: [i32; 8],
    scalar_count: usize,
    iterations: usize,
}

impl Gpu {
    pub(crate) fn kernel(&self, shader: Shader, dtype: DType) -> Result<Kernel<'_>> {
        ensure!(dtype != DType::F64, Unsupported, "the GPU does not compute in f64");
        let (is_float, declarations) = (dtype.is_float(), String::with_capacity(1024));
        let kernel = Kernel {
            gpu: self,
            shader,
            is_float,
            declarations,
            buffers: Vec::new(),
            parameters: Vec::new(),
            scalars: [0; _],
            scalar_count: 0,
            iterations: 1,
        };
        Ok(kernel.define("IS_FLOAT", is_float).define("CHECKED", dtype == DType::I64))
    }
}

impl<'a> Kernel<'a> {
    fn declare(mut self, line: impl Display) -> Self {
        _ = writeln!(self.declarations, "{line}");
        self
    }

    pub fn define(self, name: &str, value: impl Display) -> Self {
        self.declare(format_args!("const {name} = {value};"))
    }

    /// Defines the shader's `formula` as the WGSL function that has the name of `op`.
    pub fn formula(self, op: Map) -> Result<Self> {
        let text = format!("{op:?}");
        let name = text.split('(').next().unwrap_or_default();
        let is_known = [PRELUDE, self.arithmetic()]
            .iter()
            .any(|source| source.contains(&format!("fn {name}(")));
        ensure!(is_known, Unsupported, "the GPU has no formula for {name}");
        Ok(self.declare(format_args!("fn formula(v: Operands) -> T {{ return {name}(v); }}")))
    }

    /// An operand that is read as `T`.
    pub fn input(self, name: &str, array: impl Into<Option<&'a Array>>) -> Result<Self> {
        let is_float = self.is_float;
        self.operand(name, array.into(), is_float, false)
    }

    /// An operand that is read as `i32`.
    pub fn indices(self, name: &str, array: impl Into<Option<&'a Array>>) -> Result<Self> {
        self.operand(name, array.into(), false, false)
    }

    /// An operand that is the old value of a result.
    pub fn alias(self, name: &str, result: &str) -> Self {
        self.declare(format_args!("fn {name}(at: i32) -> T {{ return {result}(at); }}"))
    }

    /// An operand that has one value everywhere.
    pub fn scalar(self, name: &str, value: f64) -> Result<Self> {
        let is_float = self.is_float;
        self.constant(name, value, is_float)
    }

    /// A result that is written from `T`.
    pub fn output(self, name: &str, array: impl Into<Option<&'a Array>>) -> Result<Self> {
        let (array, is_float) = (array.into(), self.is_float);
        let stored = match array.map(|array| array.dtype) {
            None => {
                return Ok(self
                    .operand(name, None, is_float, true)?
                    .declare(format_args!("fn set_{name}(at: i32, v: T) {{}}")));
            }
            Some(DType::F16) if self.gpu.has_f16 => "f16(round_to_f16(f32(v)))",
            Some(DType::F16) => "round_to_f16(f32(v))",
            Some(DType::BF16) => "round_to_bf16(f32(v))",
            Some(DType::Bool) => "i32(!equal(v, T(0)))",
            Some(DType::U8) => "i32(v) & 255",
            Some(DType::I32) => "i32(v)",
            Some(DType::I64) => "to_i64(v)",
            Some(DType::F32) => "f32(v)",
            Some(other) => bail!(Unsupported, "the GPU does not compute in {other}"),
        };
        Ok(self.operand(name, array, is_float, true)?.declare(format_args!(
            "fn set_{name}(at: i32, v: T) {{ {name}_buffer[at] = {stored}; }}"
        )))
    }

    /// A result that is written from `i32`.
    pub fn output_indices(self, name: &str, array: impl Into<Option<&'a Array>>) -> Result<Self> {
        let array = array.into();
        let body = array.map_or(String::new(), |_| format!("{name}_buffer[at] = v;"));
        Ok(self
            .operand(name, array, false, true)?
            .declare(format_args!("fn set_{name}(at: i32, v: i32) {{ {body} }}")))
    }

    fn operand(
        mut self,
        name: &str,
        array: Option<&'a Array>,
        is_float: bool,
        is_written: bool,
    ) -> Result<Self> {
        self = self.declare(format_args!("const has_{name} = {};", array.is_some()));
        let read = if is_float { "f32" } else { "i32" };
        let Some(array) = array else {
            return Ok(
                self.declare(format_args!("fn {name}(at: i32) -> {read} {{ return {read}(); }}"))
            );
        };
        if let Some(bytes) = &Memory::of(&array.buffer)?.scalar {
            return self.constant(name, number(array.dtype, bytes), is_float);
        }
        let stored = match array.dtype {
            DType::F16 if self.gpu.has_f16 => "f16",
            DType::F16 | DType::BF16 | DType::F32 => "f32",
            DType::Bool | DType::U8 | DType::I32 | DType::I64 => "i32",
            other => bail!(Unsupported, "the GPU does not compute in {other}"),
        };
        let (binding, access) =
            (self.buffers.len() + 3, if is_written { "read_write" } else { "read" });
        self.buffers.push((self.gpu.binding(array)?, is_written));
        Ok(self
            .declare(format_args!("@group(0) @binding({binding}) var<storage, {access}> {name}_buffer: array<{stored}>;"))
            .declare(format_args!("fn {name}(at: i32) -> {read} {{ return {read}({name}_buffer[at]); }}")))
    }

    fn constant(mut self, name: &str, value: f64, is_float: bool) -> Result<Self> {
        let (slot, read) = (self.scalar_count, if is_float { "f32" } else { "i32" });
        (self.scalars[slot], self.scalar_count) = (word(value, is_float)?, slot + 1);
        let (vector, part) = (slot / 4, slot % 4);
        Ok(self.declare(format_args!(
            "fn {name}(at: i32) -> {read} {{ return bitcast<{read}>(dispatch.scalars[{vector}][{part}]); }}"
        )))
    }

    /// Appends to the shader's `Params`, as do the next three.
    pub fn words(mut self, words: impl IntoIterator<Item = i32>) -> Self {
        self.parameters.extend(words);
        self
    }

    pub fn walk(self, walk: &Walk) -> Result<Self> {
        Ok(self.words(walk.words()?))
    }

    pub fn sizes(self, sizes: impl IntoIterator<Item = usize>) -> Result<Self> {
        sizes.into_iter().try_fold(self, |kernel, size| Ok(kernel.words([count(size)?])))
    }

    pub fn floats(self, floats: impl IntoIterator<Item = f64>) -> Self {
        self.words(floats.into_iter().map(|float| (float as f32).to_bits() as i32))
    }

    /// Says about how often each thread runs its main loop, if more than once. The queue limits the
    /// work in a batch by this.
    pub fn iterations(self, iterations: usize) -> Self {
        Kernel { iterations: iterations.max(1), ..self }
    }

    /// Queues the call, with at least this many threads.
    pub fn run(self, threads: usize) -> Result<()> {
        count(threads)?;
        self.run_workgroups(threads.div_ceil(THREADS))
    }

    pub fn run_workgroups(self, workgroups: usize) -> Result<()> {
        let gpu = self.gpu;
        gpu.check()?;
        if count(workgroups)? == 0 {
            return Ok(());
        }
        let key = (self.shader.0, self.declarations.clone());
        let (pipeline, layout) = gpu.pipelines.get_or_compile(key, || self.compile());

        let buffers = [&gpu.queue.status].into_iter().chain(self.buffers.iter().map(|own| own.0));
        let resources =
            gpu.queue.uniforms().into_iter().chain(buffers.map(wgpu::Buffer::as_entire_binding));
        let entries = &Vec::from_iter(
            (0..)
                .zip(resources)
                .map(|(binding, resource)| wgpu::BindGroupEntry { binding, resource }),
        );
        let workgroup_work = (THREADS * self.iterations) as u64;
        let whole = Dispatch {
            pipeline,
            buffers: gpu.device.create_bind_group(&wgpu::BindGroupDescriptor {
                label: None,
                layout: &layout,
                entries,
            }),
            parameters: self.parameters,
            scalars: self.scalars,
            workgroups: 0..workgroups,
            workgroup_work,
        };
        let step = (MAX_WORK / workgroup_work).clamp(MIN_WORKGROUPS, MAX_WORKGROUPS) as usize;
        for first in (0..workgroups).step_by(step) {
            let workgroups = first..workgroups.min(first + step);
            gpu.queue.push(&gpu.device, Dispatch { workgroups, ..whole.clone() });
        }
        gpu.check()
    }

    fn arithmetic(&self) -> &'static str {
        if self.is_float { FLOATS } else { INTEGERS }
    }

    fn compile(&self) -> Pipeline {
        let (device, label) = (&self.gpu.device, Some(self.shader.0));
        let enabled = if self.gpu.has_f16 { "enable f16;\n" } else { "" };
        let source =
            [enabled, self.shader.1, &self.declarations, PRELUDE, self.arithmetic()].concat();
        let module = &device.create_shader_module(wgpu::ShaderModuleDescriptor {
            label,
            source: wgpu::ShaderSource::Wgsl(source.into()),
        });

        let written = [true].into_iter().chain(self.buffers.iter().map(|own| own.1));
        let kinds =
            written.map(|is_written| wgpu::BufferBindingType::Storage { read_only: !is_written });
        let entry = |(binding, ty)| wgpu::BindGroupLayoutEntry {
            binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer {
                ty,
                has_dynamic_offset: binding < 2,
                min_binding_size: None,
            },
            count: None,
        };
        let entries = &Vec::from_iter(
            (0..).zip([wgpu::BufferBindingType::Uniform; 2].into_iter().chain(kinds)).map(entry),
        );
        let buffers =
            device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label, entries });
        let layout = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
            label,
            bind_group_layouts: &[Some(&buffers)],
            immediate_size: 0,
        });
        let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: Some(&layout),
            module,
            entry_point: Some("main"),
            compilation_options: wgpu::PipelineCompilationOptions {
                constants: &[],
                zero_initialize_workgroup_memory: false,
            },
            cache: None,
        });
        (pipeline, buffers)
    }
}
