//! Traces of what only Rust can write. The Python tests cover each operation, in ONNX Runtime too.

use faltung::nn::{self, Layer, Module};
use faltung::{Activation, Conv, Profiler, Result, Tensor, step};
use faltung_graph::{Load, Model, Trace, trace, trace_with};

/// Checks the trace of `forward`, and its file, on `[batch, 4, 6, 7]` at other batch sizes.
#[track_caller]
fn check(forward: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Model> {
    let traced = trace(&Tensor::randn([1, 4, 6, 7])?, &forward)?;
    let loaded = Model::from_bytes(&traced.to_onnx()?)?;
    for (model, batch) in [(&traced, 3), (&loaded, 8)] {
        let x = Tensor::randn([batch, 4, 6, 7])?;
        let (got, want) = (model.forward(&x)?, forward(&x)?);
        assert_eq!(got.shape(), want.shape());
        assert!(got.sub(want)?.abs()?.amax(..)?.item::<f32>()? < 1e-4);
    }
    Ok(traced)
}

#[test]
fn a_plain_block_becomes_one_step() -> Result<()> {
    let (conv, norm) =
        (nn::Conv2d::new(4, 4, 3, Conv::new().padding(1))?, nn::BatchNorm2d::new(4)?);
    norm.forward(&Tensor::randn([2, 4, 3, 3])?.mul(5)?)?;
    norm.eval();
    let plain = check(|x| norm.forward(&conv.forward(x)?)?.add(x)?.relu())?;
    let by_hand = check(|x| norm.forward_fused(&conv.forward(x)?, Some(x), Activation::Relu))?;
    for model in [plain, by_hand] {
        let (x, profiler) = (Tensor::randn([1, 4, 6, 7])?, Profiler::start());
        model.forward(&x)?;
        let profile = profiler.finish().to_string();
        assert!(profile.contains("Conv"), "{profile}");
        assert!(!["Norm", "Add", "Relu"].iter().any(|name| profile.contains(name)), "{profile}");
    }
    Ok(())
}

#[test]
fn fused_and_general_convolutions() -> Result<()> {
    let (weight, bias) = (&Tensor::randn([4, 4, 3, 3])?, &Tensor::randn([4])?);
    let matrix = &Tensor::randn([7, 7])?;
    check(|x| {
        x.fused_conv(weight, Some(bias), Conv::new().same_padding(), Some(x), Activation::Silu)
    })?;
    check(|x| x.fused_linear(matrix, None, Some(x), Activation::Gelu))?;
    for options in
        [Conv::new().uneven_padding([[-1, 2], [3, -2]]).stride(2), Conv::new().input_dilation(2)]
    {
        check(|x| x.conv2d(weight, Some(bias), options.clone()))?;
    }
    let options = Conv::new().uneven_padding([[-1, 2], [0, -3]]).stride(2);
    check(|x| x.conv_transpose2d(weight, Some(bias), options.clone())).map(drop)
}

#[test]
fn writes_to_slices() -> Result<()> {
    check(|x| {
        let mut canvas = Tensor::zeros(x.shape())?;
        canvas.slice_scatter_(x.slice(1, ..2)?, 1, step(.., 2))?;
        canvas.slice_add_(x.select(0, -1)?, 0, 1..)?;
        canvas.slice_scatter(&x.slice(3, ..3)?, 3, 4..)
    })
    .map(drop)
}

#[test]
fn tasks_recurrent_layers_and_other_models() -> Result<()> {
    let inner = check(|x| x.tanh()?.mul(2))?;
    check(|x| {
        let (own, model) = (x.clone(), inner.clone());
        let task = faltung::spawn(move || model.forward(&own));
        x.exp()?.add(task.wait()?)
    })?;
    let lstm = nn::Lstm::new(42, 5, nn::Recurrent::new().batch_first(true))?;
    check(|x| Ok(lstm.forward(&x.flatten(2, 3)?, None)?.0)).map(drop)
}

#[test]
fn a_read_on_the_host_names_its_line() -> Result<()> {
    let x = Tensor::ones([2])?;
    let (error, line) = (trace(&x, |x| x.mul(x.sum(..)?.item::<f32>()?)).unwrap_err(), line!());
    let message = error.to_string();
    assert!(
        message.starts_with("item: ") && message.contains(&format!("trace.rs:{line}:")),
        "{message}"
    );
    // A comparison cannot fail, so the trace does when it ends.
    let (error, line) = (trace(&x, |x| if *x == [1., 1.] { x.neg() } else { x.exp() }), line!());
    assert!(error.unwrap_err().to_string().contains(&format!("trace.rs:{line}:")));
    Ok(())
}

#[test]
fn bad_names_are_errors() -> Result<()> {
    let x = Tensor::ones([2])?;
    for (options, message) in [
        (Trace::new().input_names(["a", "b"]), "the number of inputs is 1"),
        (Trace::new().output_names([""]), "empty"),
        (Trace::new().input_names(["a"]).output_names(["a"]), "\"a\" is given twice"),
        (Trace::new().fixed_input("mask"), "the inputs are [\"input\"]"),
    ] {
        let error = trace_with(&[&x], options, |inputs| Ok(inputs.to_vec())).unwrap_err();
        assert!(error.to_string().contains(message), "{error}");
    }
    Ok(())
}

#[test]
fn a_saved_trace_can_be_fine_tuned() -> Result<()> {
    let layer = nn::Linear::new(7, 3)?;
    let file = check(|x| layer.forward(x))?.to_onnx()?;
    assert_eq!(Model::from_bytes_with(&file, Load::new().trainable(true))?.parameters().len(), 2);
    Ok(())
}
