//! What only the GPU promises.

#[path = "../../faltung-graph/tests/writer/mod.rs"]
mod writer;

use faltung::nn::{Layer, Module};
use faltung::{Create, DType, Device, ErrorKind, Profiler, Result, Tensor, optim};
use faltung_graph::{Load, Model};
use faltung_models::ResNet;

#[test]
fn a_step_of_resnet18_matches_the_cpu_and_reads_only_the_loss() -> Result<()> {
    faltung::manual_seed(0);
    let (here, gpu) = (ResNet::new(18, 10)?, Device::gpu()?);
    // A new block's last scale is zero, which would hide the gradients before it.
    for (_, scale) in
        here.named_parameters().iter().filter(|(name, _)| name.ends_with("bn2.weight"))
    {
        scale.set(&scale.get().ones_like()?)?;
    }
    let (start, there) = (here.state_dict(), here.snapshot());
    here.to_dtype(DType::F64)?;
    there.to_device(gpu)?;
    let (pictures, labels) = (Tensor::randn([4, 3, 64, 64])?, Tensor::new([1i64, 0, 9, 4])?);
    let step = |net: &ResNet, pictures: Tensor| {
        let loss = net.forward(&pictures)?.cross_entropy(&labels.to_device(pictures.device())?)?;
        optim::Sgd::new(net).lr(0.1).momentum(0.9).step(&loss.backward()?)?;
        loss.item::<f64>()
    };

    let profiler = Profiler::start();
    let loss = step(&there, pictures.to_device(gpu)?)?;
    let profile = profiler.finish();
    assert!(profile.fallbacks().is_empty(), "{profile}");
    assert_eq!(profile.reads(), [("item".to_string(), 1)].into());
    assert!((loss - step(&here, pictures.to_dtype(DType::F64)?)?).abs() < 1e-4);

    let norm = |a: &Tensor, b: &Tensor| {
        a.to_device(Device::cpu())?.to_dtype(DType::F64)?.sub(b)?.norm(2.0, ..)?.item::<f64>()
    };
    for ((name, got), want) in there.state_dict().iter().zip(here.state_dict().values()) {
        let (error, change) = (norm(got, want)?, norm(&start[name], want)?);
        assert!(change > 0.0 && error < 1e-3 * change, "{name} is off by {error} of {change}");
    }
    Ok(())
}

#[test]
fn an_onnx_model_matches_the_cpu_and_computes_its_shapes_on_the_host() -> Result<()> {
    use writer::{FLOAT, Graph, node};
    faltung::manual_seed(0);
    let graph = Graph::new().input("x", FLOAT, "n 3 8 8").output("y", FLOAT, "n 5");
    let file = graph
        .constant("w", &Tensor::randn([4, 3, 3, 3])?)
        .constant("head", &Tensor::randn([144, 5])?)
        .constant("twice", &Tensor::new([1f32, 1., 2., 2.])?)
        .constant("first", &Tensor::new([0i64])?)
        .constant("rest", &Tensor::new([-1i64])?)
        .nodes("a = Conv x w; b = Tanh a; c = Resize b _ twice")
        .node(node("d = MaxPool c").with("kernel_shape", [2, 2]).with("strides", [2, 2]))
        .nodes("sizes = Shape d; batch = Gather sizes first")
        .node(node("shape = Concat batch rest").with("axis", 0))
        .nodes("e = Reshape d shape; f = MatMul e head; y = Sin f")
        .file();
    let (x, gpu) = (Tensor::randn([2, 3, 8, 8])?, Device::gpu()?);
    for trainable in [false, true] {
        let model = Model::from_bytes_with(&file, Load::new().trainable(trainable))?;
        let expected = model.forward(&x)?;
        model.to_device(gpu)?;
        let profiler = Profiler::start();
        let y = model.forward(&x.to_device(gpu)?)?;
        let profile = profiler.finish();
        assert!(y.device() == gpu && profile.reads().is_empty(), "{profile}");
        assert!(y.to_device(Device::cpu())?.sub(expected)?.abs()?.max()?.item::<f32>()? < 1e-3);
        for weight in model.parameters() {
            let y = model.forward(&x.to_device(gpu)?)?;
            assert_eq!(y.sum(..)?.backward()?.get(weight.get())?.device(), gpu);
        }
    }
    Ok(())
}

#[test]
fn more_workgroups_than_an_axis_has() -> Result<()> {
    let ones = Tensor::ones_with(
        [65_536 * 256 + 7],
        Create::new().device(Device::gpu()?).dtype(DType::I32),
    )?;
    assert_eq!(ones.add(&ones)?.sum(..)?.item::<i64>()?, 2 * ones.numel() as i64);
    Ok(())
}

#[test]
fn what_the_adapter_cannot_hold_is_refused() -> Result<()> {
    let gpu = Device::gpu()?;
    let error = Tensor::ones([1])?.to_device(gpu)?.expand([1 << 30])?.exp().unwrap_err();
    assert!(
        error.kind() == ErrorKind::OutOfMemory && error.to_string().contains("adapter allows"),
        "{error}"
    );
    let error = Tensor::new([0, 1i64 << 40])?.to_device(gpu).unwrap_err();
    assert!(error.to_string().contains("32 bits"), "{error}");
    Ok(())
}
