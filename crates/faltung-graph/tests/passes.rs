//! Each pass leaves fewer steps, and the same results and gradients.

mod writer;

use faltung::nn::{Layer, Module};
use faltung::{Profiler, Result, Tensor, manual_seed};
use faltung_graph::{Load, Model};
use writer::{BOOL, FLOAT, Graph, node};

/// A graph from `x` of `[2, 4, 6, 6]` to `y`, with some constants to choose from.
fn graph() -> Graph {
    manual_seed(0);
    let shapes: [(&str, &[usize]); 7] = [
        ("w", &[4, 4, 1, 1]),
        ("w3", &[4, 4, 3, 3]),
        ("grouped", &[4, 2, 2, 2]),
        ("matrix", &[6, 6]),
        ("row", &[6]),
        ("vector", &[4]),
        ("channels", &[4, 1, 1]),
    ];
    let mut graph = Graph::new().input("x", FLOAT, "2 4 6 6").output("y", FLOAT, "*");
    for (name, shape) in shapes {
        graph = graph.constant(name, &Tensor::randn(shape).unwrap());
    }
    for number in [0.0, 0.5, 1.0, 3.0, 6.0] {
        graph = graph.constant(&number.to_string(), &Tensor::new(number as f32).unwrap());
    }
    graph
        .constant("root2", &Tensor::new(std::f32::consts::SQRT_2).unwrap())
        .constant("variance", &Tensor::new([0.5f32, 1.0, 2.0, 3.0]).unwrap())
        .constant("one5d", &Tensor::ones([1; 5]).unwrap())
}

fn assert_close(a: &Tensor, b: &Tensor) {
    assert_eq!(a.shape(), b.shape());
    let largest = |x: &Tensor| x.abs().unwrap().max().unwrap().item::<f32>().unwrap();
    assert!(largest(&(a - b)) <= 1e-5 * largest(b).max(1.0), "{a} and {b}");
}

/// The result, the input's gradient and the parameters' gradients.
fn differentiate(model: &Model, x: &Tensor) -> Result<Vec<Tensor>> {
    let x = x.requires_grad()?;
    let y = model.forward(&x)?;
    let grads = y.sin()?.sum(..)?.backward()?;
    let leaves = [x].into_iter().chain(model.parameters().into_iter().map(|own| own.get()));
    Ok([y].into_iter().chain(leaves.filter_map(|leaf| grads.get(&leaf).ok())).collect())
}

/// `steps` are the operators that name the steps which are left, in alphabetical order.
#[track_caller]
fn check(graph: Graph, steps: &str) {
    let (file, x) = (graph.file(), Tensor::randn([2, 4, 6, 6]).unwrap() * 2.0);
    let load = |options: Load| Model::from_bytes_with(&file, options).unwrap();
    for options in [Load::new(), Load::new().trainable(true)] {
        let [before, after] = [options.clone().optimize(false), options].map(load);
        assert_close(&after.forward(&x).unwrap(), &before.forward(&x).unwrap());
        let [before, after] = [before, after].map(|model| differentiate(&model, &x).unwrap());
        assert_eq!(before.len(), after.len());
        after.iter().zip(&before).for_each(|(after, before)| assert_close(after, before));
    }
    let (model, profiler) = (load(Load::new()), Profiler::start());
    model.forward(&x).unwrap();
    let table = profiler.finish().to_string();
    let rows = table.lines().filter_map(|line| line.split_once(": ")?.0.rsplit(' ').next());
    let mut names = Vec::from_iter(rows);
    names.sort();
    assert_eq!(names.join(" "), steps);
}

#[test]
fn constants_are_folded_and_dead_nodes_pruned() {
    check(graph().nodes("a = Exp row; b = Add a 3; dead = Sin x; y = Max x b"), "Max");
}

#[test]
fn a_constant_condition_picks_its_branch() {
    let branch = |line| Graph::new().nodes(line).output("z", FLOAT, "*");
    let choice = node("y = If holds").with("then_branch", branch("z = Sin x"));
    let choice = choice.with("else_branch", branch("a = Sqrt 3; z = Sub x a"));
    check(graph().nodes("holds = Less 3 1").node(choice), "Sub");
}

#[test]
fn a_node_that_fails_to_fold_waits_for_its_branch() {
    let branch = |line| Graph::new().nodes(line).output("z", FLOAT, "*");
    let choice = node("y = If holds").with("then_branch", branch("z = Add row vector"));
    let choice = choice.with("else_branch", branch("z = Sin x"));
    let model = Model::from_bytes(&graph().input("holds", BOOL, "").node(choice).file()).unwrap();
    let run =
        |holds: bool| model.run([("x", Tensor::zeros([2, 4, 6, 6])?), ("holds", holds.into())]);
    assert_eq!(run(false).unwrap()[0].sum(..).unwrap(), 0.0);
    assert!(run(true).unwrap_err().to_string().contains(r#"node "z" (Add)"#));
}

#[test]
fn spelled_out_activations_become_one_step() {
    for (nodes, steps) in [
        ("a = Sigmoid x; y = Mul a x", "Mul"),
        ("a = Div x root2; b = Erf a; c = Add b 1; d = Mul x c; y = Mul d 0.5", "Mul"),
        ("a = Div x root2; b = Erf a; c = Add 1 b; d = Mul 0.5 x; y = Mul c d", "Mul"),
        ("a = Add x 3; b = Clip a 0 6; c = Mul x b; y = Div c 6", "Div"),
        ("a = Add x 3; b = Clip a 0 6; c = Div b 6; y = Mul c x", "Mul"),
    ] {
        check(graph().nodes(nodes), steps);
        let after_conv = format!("u = Conv x w; {}", nodes.replace(" x", " u"));
        check(graph().nodes(&after_conv), "Conv");
    }
}

#[test]
fn what_only_resembles_an_activation_keeps_its_meaning() {
    for nodes in [
        "a = Add x 1; b = Clip a 0 6; c = Mul x b; y = Div c 6",
        "a = Sin x; b = Sigmoid a; y = Mul b x",
        "a = Mul x one5d; b = Sigmoid a; y = Mul b x",
        "a = Sigmoid x; b = Mul a x; y = Add a b",
    ] {
        let file = graph().nodes(nodes).file();
        let x = Tensor::randn([2, 4, 6, 6]).unwrap();
        let run =
            |optimize| Model::from_bytes_with(&file, Load::new().optimize(optimize))?.forward(&x);
        assert_close(&run(true).unwrap(), &run(false).unwrap());
    }
}

#[test]
fn norms_scales_and_biases_go_into_the_weights() {
    let tail = "b = BatchNormalization a vector vector vector variance; c = Mul channels b; \
        d = Sub c 3; e = Div d 6; y = Add e channels";
    check(graph().nodes("a = Conv x w3 vector").nodes(tail), "Conv");
    let transposed = node("a = ConvTranspose x grouped").with("group", 2).with("strides", [2, 2]);
    check(graph().node(transposed).nodes(tail), "ConvTranspose");
    check(graph().nodes("a = MatMul x matrix; b = Mul a row; y = Add row b"), "MatMul");
}

#[test]
fn what_varies_along_another_axis_stays_out_of_the_weights() {
    check(graph().nodes("a = Conv x w; y = Mul a row"), "Conv Mul");
    check(graph().nodes("a = Conv x w; y = Mul a one5d"), "Conv Mul");
    check(graph().nodes("a = Conv x w; y = Sub channels a"), "Conv Sub");
    check(graph().nodes("a = MatMul x matrix; y = Mul a channels"), "MatMul Mul");
}

#[test]
fn a_residual_and_an_activation_join_the_layer() {
    check(graph().nodes("a = Conv x w; b = Add x a; y = Relu b"), "Conv");
    check(graph().nodes("a = Conv x w; b = Conv x w vector; c = Add a b; y = Tanh c"), "Conv Conv");
    check(graph().nodes("a = MatMul x matrix; b = Add a x; y = Clip b 0 6"), "MatMul");
    // The sum is larger than the convolution's result.
    check(graph().nodes("m = GlobalMaxPool x; a = Conv m w; y = Add a x"), "Conv GlobalMaxPool");
}

#[test]
fn a_result_with_two_uses_is_not_fused_away() {
    check(graph().nodes("a = Conv x w; b = Relu a; y = Max a b"), "Conv Max Relu");
}

#[test]
fn zero_padding_joins_the_convolution() {
    let padded = |pads: [i64; 8], value: &str| {
        let conv = node("y = Conv a w3").with("pads", [1, 0, 0, 1]).with("strides", [2, 1]);
        let pads = Tensor::new(pads).unwrap();
        graph().constant("pads", &pads).nodes(&format!("a = Pad x pads {value}")).node(conv)
    };
    check(padded([0, 0, 1, 2, 0, 0, 0, 3], "0"), "Conv");
    check(padded([0, 0, 1, 2, 0, 0, 0, 3], "3"), "Conv Pad");
    check(padded([1, 0, 1, 2, 0, 0, 0, 3], "_"), "Conv Pad");
    check(padded([0, 0, -1, 2, 0, 0, 0, 3], "_"), "Conv Pad");
}

#[test]
fn other_spellings_of_activations_join_the_layer() {
    let graph = || {
        let number = |value: f32| Tensor::new(value).unwrap();
        graph().constant("cubic", &number(0.044715)).constant("slope", &number(0.7978846))
    };
    for nodes in [
        "a = Softplus u; b = Tanh a; y = Mul u b",
        "a = Mul u 0.5; y = Max a u",
        "y = Max 0 u",
        "y = HardSigmoid u",
        "a = Mul u u; b = Mul a u; c = Mul b cubic; d = Add u c; e = Mul slope d; f = Tanh e; \
         g = Add f 1; h = Mul g 0.5; y = Mul u h",
    ] {
        check(graph().nodes("u = Conv x w").nodes(nodes), "Conv");
    }
}

#[test]
fn a_spelled_out_layer_norm_becomes_one_step() {
    let norm = |axis: i64, scale: &str| {
        let graph = graph().constant("axes", &Tensor::new([axis]).unwrap());
        graph.nodes("m = ReduceMean x axes; c = Sub x m; s = Mul c c; v = ReduceMean s axes").nodes(
            &format!(
                "e = Add v 0.5; d = Sqrt e; n = Div c d; a = Mul n {scale}; y = Add {scale} a"
            ),
        )
    };
    for (axis, scale) in [(-1, "row"), (3, "channels"), (1, "channels"), (1, "row"), (2, "one5d")] {
        check(norm(axis, scale), "Div");
    }
}

#[test]
fn what_makes_the_input_of_a_convolution_joins_it() {
    let joined = || {
        let halves = graph().constant("half", &Tensor::randn([2, 4, 1, 1]).unwrap());
        let halves = halves.nodes("a = Conv x half; b = Conv x half; c = Sin b");
        halves.node(node("u = Concat a c").with("axis", 1))
    };
    for nodes in [
        "y = Conv u w3",
        "n = BatchNormalization u vector vector vector variance; r = Relu n; y = Conv r w3",
        "m = Mul u channels; s = Add m 3; y = Conv s w",
        "m = Mul u row; r = Sigmoid m; y = Conv r w3",
    ] {
        check(joined().nodes(nodes), "Conv Conv Conv Sin");
    }
    let excite = "a = Conv x w; p = GlobalAveragePool a; g = Sigmoid p; m = Mul g a; y = Conv m w3";
    check(graph().nodes(excite), "Conv Conv GlobalAveragePool Sigmoid");
}

#[test]
fn a_scale_that_would_overflow_the_weights_stays_apart() {
    let number = |value: f32| Tensor::new(value).unwrap();
    let graph = graph().constant("tiny", &number(1e-30)).constant("huge", &number(-3e38));
    check(
        graph.nodes("a = Mul x tiny; b = MatMul a matrix; c = Mul b huge; y = Mul c tiny"),
        "MatMul Mul Mul Mul",
    );
}

#[test]
fn a_product_with_a_one_hot_vector_becomes_a_lookup() {
    // Some ids are negative, and some beyond the last class.
    let embedding = |classes: [i64; 6], ids: &str| {
        let graph = graph().constant("classes", &Tensor::new(classes).unwrap());
        let graph = graph.constant("last", &Tensor::new([-1i64]).unwrap());
        let graph = graph.node(node("all = Cast twice").with("to", 7));
        let nodes =
            format!("twice = Add x x; column = Unsqueeze all last; e = Equal classes {ids}");
        let graph = graph.nodes(&nodes).node(node("hot = Cast e").with("to", 1));
        graph.nodes("a = MatMul hot matrix; b = Add a row; m = ReduceMax x; y = Max b m")
    };
    check(embedding([0, 1, 2, 3, 4, 5], "column"), "Add Cast MatMul Max ReduceMax Unsqueeze");
    check(embedding([0, 1, 2, 3, 4, 5], "all"), "Add Cast MatMul Max ReduceMax");
    check(embedding([0, 1, 2, 3, 5, 4], "all"), "Add Cast Cast Equal MatMul Max ReduceMax");
}
