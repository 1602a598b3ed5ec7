//! Files and inputs that are amiss get an error that names the cause.

mod writer;

use std::fs;

use faltung::nn::Layer;
use faltung::{DType, ErrorKind, Result, Tensor};
use faltung_graph::{Model, inspect};
use writer::{BOOL, FLOAT, Graph, INT64, Message, header, node};

fn graph() -> Graph {
    Graph::new().input("x", FLOAT, "batch 2").output("y", FLOAT, "*")
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T>, cause: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(cause) && message.len() < 3000, "{message}");
}

#[track_caller]
fn assert_refused(file: impl AsRef<[u8]>, cause: &str) {
    assert_fails(Model::from_bytes(file.as_ref()), cause);
}

#[test]
fn other_kinds_of_file_are_named() {
    assert_refused(b"", "empty");
    assert_refused(b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull");
    assert_refused(b"\n<!DOCTYPE html><html>", "web page");
    assert_refused(b"PK\x03\x04\x14\0\0\0", "ZIP");
    assert_fails(Model::load("no/such.onnx"), "load: no/such.onnx: ");
}

#[test]
fn a_file_cut_anywhere_is_refused() {
    let file = graph().constant("w", &Tensor::ones([2]).unwrap()).nodes("y = Add x w").file();
    (1..file.len()).for_each(|len| assert_refused(&file[..len], "damaged"));
}

#[test]
fn all_missing_operators_are_named_at_once() {
    let branch = Graph::new().nodes("z = Vanish x").output("z", FLOAT, "*");
    let choice = node("y = If b").with("then_branch", branch.clone()).with("else_branch", branch);
    let file = graph().nodes("a = Levitate x; b = org.example.Relu a").node(choice).file();
    assert_refused(&file, "lacks these operators: Levitate, Vanish, org.example.Relu");
    assert_eq!(Model::from_bytes(&file).unwrap_err().kind(), ErrorKind::Unsupported);
}

#[test]
fn a_malformed_graph_is_refused() {
    let ones = Tensor::ones([2]).unwrap().to_dtype(DType::I64).unwrap();
    for (graph, cause) in [
        (graph().nodes("a = Add x b; b = Relu a; y = Relu b"), "a cycle through node"),
        (graph().nodes("y = Relu y"), r#"a cycle through node "y""#),
        (graph().nodes("y = Add x ghost"), r#"gives the value "ghost""#),
        (graph().nodes("y = Relu x; y = Neg x"), r#"two values have the name "y""#),
        (graph().nodes("y = Shape x"), "declared as float, but the graph makes it int64"),
        (graph().constant("n", &ones).nodes("y = Add x n"), "are float and int64"),
        (graph().node(node("y = Relu x").with("leak", 0.1)), r#"attribute "leak""#),
        (graph().node(node("y = Elu x").with("alpha", 1)), "of the type Float"),
        (graph().node(node("y = Pad x x").with("mode", "mirror")), "constant, reflect, edge"),
        (graph().initializer(header("y", FLOAT, &[1 << 40]).bytes(9, [0; 4])), "damaged"),
        (graph().initializer(header("y", FLOAT, &[-1])), "damaged"),
        (graph().input("words", 8, "1").nodes("y = Relu x"), "the type string"),
    ] {
        assert_refused(graph.file(), cause);
    }
    assert_refused(graph().nodes("y = Relu x").model(6), "opset 6");
    assert_refused(graph().nodes("y = Relu x").model(99), "opset 99");
}

#[test]
fn nodes_may_come_in_any_order() {
    let model = Model::from_bytes(&graph().nodes("y = Sub b a; b = Neg a; a = Relu x").file());
    assert_eq!(model.unwrap().forward(&Tensor::new([[3f32, -1.]]).unwrap()).unwrap(), [[-6., 0.]]);
}

#[test]
fn graphs_nest_30_deep_and_no_deeper() {
    let nested = |depth: usize| {
        let leaf = || Graph::new().nodes("y = Neg x").output("y", FLOAT, "*");
        let choice =
            |inner| node("y = If c").with("then_branch", inner).with("else_branch", leaf());
        let wrap = |inner, _| Graph::new().node(choice(inner)).output("y", FLOAT, "*");
        (0..depth).fold(leaf(), wrap).input("x", FLOAT, "").input("c", BOOL, "").file()
    };
    let inputs = [("x", Tensor::new(2f32).unwrap()), ("c", true.into())];
    assert_eq!(Model::from_bytes(&nested(30)).unwrap().run(inputs).unwrap()["y"], -2.0);
    [31, 1000].into_iter().for_each(|depth| assert_refused(nested(depth), "more than 30 deep"));
}

/// A local function `name` from `x` to `y`.
fn function(name: &str, lines: &[String]) -> Message {
    let nodes = lines.iter().map(|line| node(line));
    Message::default().bytes(1, name).bytes(10, "own").bytes(4, "x").bytes(5, "y").each(7, nodes)
}

#[test]
fn functions_may_not_recurse_or_multiply_without_end() {
    let model = || graph().nodes("y = own.F0 x").model(18);
    assert_refused(model().bytes(25, function("F0", &["y = own.F0 x".into()])), "30 deep");

    let doubling = |level: usize| {
        let next = if level < 28 { format!("own.F{}", level + 1) } else { "Neg".into() };
        function(&format!("F{level}"), &[format!("a = {next} x"), format!("y = {next} a")])
    };
    assert_refused(model().each(25, (0..=28).map(doubling)), "expand too far");
}

#[test]
fn constants_may_not_fold_into_gigabytes() {
    let sizes = |sizes: &[i64]| Tensor::new(sizes).unwrap();
    let graph = || {
        let numbers = graph().constant("huge", &sizes(&[1 << 15, 1 << 15]));
        let numbers = numbers.constant("far", &Tensor::new(1i64 << 30).unwrap());
        numbers.constant("step", &1.into()).constant("one", &Tensor::ones([1, 1]).unwrap())
    };
    for nodes in [
        "y = ConstantOfShape huge",
        "a = Expand one huge; y = ReduceSum a",
        "y = Tile one huge",
        "a = Range step far step; y = CastLike a one",
        "y = Resize one _ _ huge",
        "y = HannWindow far",
    ] {
        assert_refused(graph().nodes(nodes).file(), "too large");
    }
}

#[test]
fn a_wrong_input_is_named_with_what_it_should_be() {
    let file = graph().input("n", INT64, "").nodes("y = Relu x").file();
    let (model, n) = (Model::from_bytes(&file).unwrap(), Tensor::new(1i64).unwrap());
    let with_x = |x: Result<Tensor>| model.run([("x", &x?), ("n", &n)]);
    let wanted = r#"run: the input "x" takes float [batch, 2]"#;
    assert_fails(with_x(Tensor::ones([4, 3])), &format!("{wanted}, but got the shape [4, 3]"));
    assert_fails(with_x(Tensor::ones([2])), &format!("{wanted}, but got the shape [2]"));
    assert_fails(with_x(Tensor::new([[1f64, 2.]])), "as a tensor of f32, but got f64 [1, 2]");
    assert_fails(model.run([("n", &n)]), r#"the input "x" (float [batch, 2]) is missing"#);
    assert_fails(model.run([("m", &n)]), r#"no input "m"; it has "x", "n""#);
    assert_fails(model.run([("n", &n), ("n", &n)]), "given twice");
    assert_fails(model.forward(&n), "a model with one input");
}

#[test]
fn a_failing_node_is_named() {
    let product = node("y = MatMul x x").bytes(3, "/head/MatMul");
    let model = Model::from_bytes(&graph().node(product).file()).unwrap();
    let error = model.forward(&Tensor::ones([3, 2]).unwrap());
    assert_fails(error, r#"run: node "/head/MatMul" (MatMul): [3, 2] cannot be multiplied"#);
}

#[test]
fn external_weights_come_only_from_the_models_folder() {
    let root = tempfile::tempdir().unwrap();
    let (folder, weights) = (root.path().join("model"), [1f32, 2.].map(f32::to_le_bytes).concat());
    fs::create_dir_all(folder.join("parts")).unwrap();
    fs::write(folder.join("parts/w.bin"), &weights).unwrap();
    fs::write(folder.join("short.bin"), &weights[..4]).unwrap();
    fs::write(folder.join("pointer.bin"), "version https://git-lfs.github.com/spec/v1").unwrap();
    fs::write(root.path().join("secret.bin"), &weights).unwrap();
    let file = |location: &str| graph().external("w", &[2], location).nodes("y = Add x w").file();
    let path = folder.join("model.onnx");
    let run = |location: &str| {
        fs::write(&path, file(location)).unwrap();
        Model::load(&path)?.forward(&Tensor::ones([1, 2])?)
    };
    assert_eq!(run("./parts/w.bin").unwrap(), [[2., 3.]]);
    assert_eq!(inspect(&path).unwrap().external_files, ["./parts/w.bin"]);
    assert_refused(file("parts/w.bin"), "load it by its path");
    assert_fails(run("none.bin"), r#"the weights in "none.bin""#);
    assert_fails(run("parts"), "not a regular file");
    assert_fails(run("short.bin"), "takes 8 bytes, but has 4");
    assert_fails(run("pointer.bin"), "git lfs pull");
    assert_fails(run("../secret.bin"), "inside the model's folder");
    assert_fails(run(root.path().join("secret.bin").to_str().unwrap()), "inside the model's");
    #[cfg(unix)]
    {
        use std::os::unix::fs::symlink;
        symlink("../secret.bin", folder.join("link.bin")).unwrap();
        assert_fails(run("link.bin"), "inside the model's folder");

        // In Hugging Face's cache, both files are links into one folder.
        fs::write(root.path().join("blob"), file("link.bin")).unwrap();
        symlink("../blob", folder.join("cached.onnx")).unwrap();
        Model::load(folder.join("cached.onnx")).unwrap();
    }
}
