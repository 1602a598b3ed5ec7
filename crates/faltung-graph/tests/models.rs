//! Running, training and saving.

mod writer;

use faltung::nn::{Layer, Module};
use faltung::{Profiler, Result, Tensor, manual_seed, optim};
use faltung_graph::{Dim, Load, Model};
use writer::{BOOL, FLOAT, Graph, INT64, node};

/// A classifier of pictures of any size.
fn classifier() -> Result<Vec<u8>> {
    manual_seed(0);
    let graph =
        Graph::new().input("x", FLOAT, "batch 3 height width").output("y", FLOAT, "batch 2");
    let graph = graph
        .constant("conv.weight", &(Tensor::randn([8, 3, 3, 3])? * 0.2))
        .constant("norm.weight", &Tensor::ones([8])?)
        .constant("norm.bias", &Tensor::zeros([8])?)
        .constant("head.weight", &Tensor::randn([8, 2])?)
        .constant("two", &Tensor::new(2f32)?)
        .nodes("mean = Identity norm.bias; variance = Identity norm.weight")
        .nodes(
            "a = Conv x conv.weight; b = BatchNormalization a norm.weight norm.bias mean variance",
        )
        .nodes("c = Relu b; d = GlobalAveragePool c; e = Flatten d; f = Mul e two")
        .nodes("y = MatMul f head.weight");
    Ok(graph.file())
}

#[test]
fn a_model_describes_its_ports() -> Result<()> {
    let model = Model::from_bytes(&classifier()?)?;
    assert_eq!(model.inputs()[0].to_string(), "float [batch, 3, height, width]");
    assert_eq!(model.outputs()[0].shape().unwrap(), [Dim::Named("batch".into()), Dim::Fixed(2)]);
    assert_eq!(model.metadata().opset, 18);
    Ok(())
}

#[test]
fn threads_share_a_model_on_inputs_of_many_sizes() -> Result<()> {
    let (shared, alone) = (Model::from_bytes(&classifier()?)?, Model::from_bytes(&classifier()?)?);
    let inputs = (0..40).map(|size| Tensor::randn([1 + size % 3, 3, 3 + size, 20]));
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    let run_all = |model: &Model| {
        Vec::from_iter(inputs.iter().map(|x| model.forward(x)?.to_vec::<f32>()).map(Result::unwrap))
    };
    let expected = run_all(&alone);
    std::thread::scope(|scope| {
        (0..8).for_each(|_| _ = scope.spawn(|| assert_eq!(run_all(&shared), expected)));
    });
    Ok(())
}

#[test]
fn steps_in_place_change_no_input_and_no_constant() -> Result<()> {
    let graph = Graph::new().input("x", FLOAT, "2").constant("c", &Tensor::new([-1f32, 1.])?);
    let graph = graph.nodes("a = Relu x; b = Relu c; d = Add a a; y = Sub d b; z = Identity y");
    let file = graph.output("y", FLOAT, "2").output("z", FLOAT, "2").output("c", FLOAT, "2").file();
    let (model, x) =
        (Model::from_bytes_with(&file, Load::new().optimize(false))?, Tensor::new([3f32, -3.])?);
    for _ in 0..2 {
        let outputs = model.run([("x", &x)])?;
        assert!(outputs["y"] == [6., -1.] && outputs["z"] == [6., -1.] && outputs[2] == [-1., 1.]);
    }
    assert_eq!(x, [3., -3.]);
    Ok(())
}

#[test]
fn a_loop_reads_outer_values_and_can_be_differentiated() -> Result<()> {
    let body = Graph::new().input("i", INT64, "").input("go", BOOL, "").input("p", FLOAT, "");
    let body = body.nodes("q = Mul p base; more = Less q limit").output("more", BOOL, "");
    let body = body.output("q", FLOAT, "").output("p", FLOAT, "");
    let graph =
        Graph::new().input("x", FLOAT, "").input("limit", FLOAT, "").input("most", INT64, "");
    let graph = graph.nodes("base = Abs x").node(node("y all = Loop most _ x").with("body", body));
    let model = Model::from_bytes(&graph.output("y", FLOAT, "").output("all", FLOAT, "n").file())?;
    let x = Tensor::new(2f32)?.requires_grad()?;
    let run = |most: i64| {
        model.run([("x", x.clone()), ("limit", Tensor::new(10f32)?), ("most", most.into())])
    };

    let outputs = run(100)?;
    assert!(outputs["y"] == 16.0 && outputs["all"] == [2., 4., 8.]);
    assert_eq!(outputs["y"].backward()?.get(&x).unwrap(), 32.0);
    assert!(run(1)?["y"] == 4.0 && run(0)?["all"].shape() == [0]);
    Ok(())
}

#[test]
fn a_trained_model_is_saved_with_its_new_weights() -> Result<()> {
    let net = Model::from_bytes_with(&classifier()?, Load::new().trainable(true))?;
    // The statistics and the single number are not trained.
    let names = Vec::from_iter(net.named_parameters().into_iter().map(|(name, _)| name));
    assert_eq!(names, ["conv.weight", "norm.weight", "norm.bias", "head.weight"]);

    let (x, labels) = (Tensor::randn([4, 3, 6, 6])?, Tensor::new([0i64, 1, 1, 0])?);
    let mut adam = optim::Adam::new(&net).lr(0.05);
    for _ in 0..60 {
        adam.step(&net.forward(&x)?.cross_entropy(&labels)?.backward()?)?;
    }
    let trained = net.forward(&x)?;
    assert!(trained.cross_entropy(&labels)?.item::<f32>()? < 0.05);

    let folder = tempfile::tempdir().unwrap();
    net.save_onnx(folder.path().join("tuned.onnx"))?;
    let saved = Model::load(folder.path().join("tuned.onnx"))?;
    assert!(saved.forward(&x)?.sub(trained)?.abs()?.max()?.item::<f32>()? < 1e-4);
    assert!(saved.to_onnx().unwrap_err().to_string().contains("loaded as trainable"));
    Ok(())
}

#[test]
fn a_profile_names_the_nodes() -> Result<()> {
    let (model, x) = (Model::from_bytes(&classifier()?)?, Tensor::ones([1, 3, 8, 8])?);
    let profiler = Profiler::start();
    model.forward(&x)?;
    let table = profiler.finish().to_string();
    assert!(table.contains("Conv: a, ") && table.contains("GlobalAveragePool: d"), "{table}");
    Ok(())
}
