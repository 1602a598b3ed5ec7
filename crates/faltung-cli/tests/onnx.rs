//! `faltung inspect`, `run` and `bench` on ONNX files, as a user runs them. No time is judged here.

#[path = "../../faltung-models/tests/mock/mod.rs"]
mod mock;
#[path = "../../faltung-graph/tests/writer/mod.rs"]
mod writer;

use std::fs;
use std::path::PathBuf;

use assert_cmd::Command;
use assert_cmd::cargo::cargo_bin_cmd;
use faltung::{DType, Tensor, io};
use mock::{COMMIT, Server, answer};
use tempfile::TempDir;
use writer::{FLOAT, Graph, INT32, Message, node};

/// The field of a node that holds its name.
const NODE_NAME: u64 = 3;

fn rectifier(shape: &str) -> Vec<u8> {
    let graph = Graph::new().input("x", FLOAT, shape).output("y", FLOAT, shape);
    graph.node(node("y = Relu x").bytes(NODE_NAME, "rectifier")).file()
}

fn relu() -> Vec<u8> {
    rectifier("batch 3")
}

fn picture() -> Vec<u8> {
    rectifier("? ? ? ?")
}

/// Two inputs and two outputs, with names that look like an argument and like a path.
fn pair() -> Vec<u8> {
    let graph = Graph::new().input("first", INT32, "n").input("second=2", INT32, "n");
    let graph = graph.output("/a/b:0", INT32, "n").output("difference", INT32, "n");
    graph.nodes("/a/b:0 = Add first second=2; difference = Sub first second=2").file()
}

/// One operator after another, on an input of any rank.
fn chain(operators: &[&str]) -> Vec<u8> {
    let (mut graph, mut last) = (Graph::new().input("x", FLOAT, "*"), String::from("x"));
    for operator in operators {
        graph = graph.nodes(&format!("{last}' = {operator} {last}"));
        last.push('\'');
    }
    graph.output(&last, FLOAT, "*").file()
}

/// Adds two weights that lie in another file.
fn split(location: &str) -> Vec<u8> {
    let graph = Graph::new().input("x", FLOAT, "2").output("y", FLOAT, "2");
    graph.external("w", &[2], location).nodes("y = Add x w").file()
}

/// The input, its dimension, the node and the output all have `name` in their names.
fn all_named(name: &str, operator: &str) -> Vec<u8> {
    let output = format!("{name}'");
    let node = Message::default().bytes(1, name).bytes(2, &output).bytes(NODE_NAME, name);
    let graph = Graph::new().input(name, FLOAT, name).output(&output, FLOAT, name);
    graph.node(node.bytes(4, operator)).file()
}

/// A user in a folder with the models above. The only Hub that they can reach serves `hub/` in it.
struct User {
    folder: TempDir,
    hub: Server,
}

impl User {
    fn new() -> User {
        let folder = TempDir::new().unwrap();
        let served = folder.path().join("hub");
        let user = User { folder, hub: Server::start(move |request| answer(&served, request)) };
        user.write("relu.onnx", &relu());
        user.write("pair.onnx", &pair());
        user
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn write(&self, name: &str, bytes: &[u8]) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    fn save(&self, name: &str, array: faltung::Result<Tensor>) {
        io::save_tensor(&array.unwrap(), self.path(name)).unwrap();
    }

    fn savez(&self, name: &str, arrays: &[(&str, &Tensor)]) {
        let arrays = arrays.iter().map(|&(name, array)| (name.into(), array.clone()));
        io::save(&arrays.collect(), self.path(name)).unwrap();
    }

    fn command(&self, line: &str) -> Command {
        let mut command = cargo_bin_cmd!("faltung");
        command.args(line.split(' ')).current_dir(&self.folder);
        command.env("HF_HUB_CACHE", self.path("cache")).env("HF_HOME", self.path("home"));
        command.env("HF_ENDPOINT", &self.hub.address).env("no_proxy", "*");
        command.env_remove("HF_TOKEN").env_remove("HF_HUB_OFFLINE");
        command
    }

    /// Returns standard output and standard error.
    #[track_caller]
    fn succeeds(&self, line: &str) -> [String; 2] {
        let output = self.command(line).assert().success().get_output().clone();
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap())
    }

    #[track_caller]
    fn prints(&self, line: &str, parts: &[&str]) {
        let [output, _] = self.succeeds(line);
        let output = Vec::from_iter(output.split_whitespace()).join(" ");
        for part in parts {
            assert!(output.contains(part), "{part:?} is not in {output}");
        }
    }

    #[track_caller]
    fn fails(&self, line: &str, cause: &str) {
        let errors = self.command(line).assert().failure().get_output().stderr.clone();
        let errors = String::from_utf8(errors).unwrap();
        assert!(errors.contains(cause), "{line}: {errors}");
    }
}

#[test]
fn inspect_lists_a_file_and_says_whether_it_loads() {
    let user = User::new();
    let inputs = "inputs first int32 [n] second=2 int32 [n] outputs /a/b:0 int32 [n]";
    user.prints("inspect pair.onnx", &[inputs, "operators Add 1 Sub 1", "faltung loads this file"]);

    user.write("magic.onnx", &chain(&["Levitate", "Relu", "Vanish", "Relu"]));
    user.prints("inspect magic.onnx", &["Relu 2", "cannot load this file; unsupported: Levitate"]);
    user.fails("run magic.onnx", "Vanish");

    user.write("split.onnx", &split("weights.bin"));
    let parts = ["external files weights.bin", "Add 1", "cannot load this file: "];
    user.prints("inspect split.onnx", &parts);
}

#[test]
fn what_is_no_onnx_file_is_refused() {
    let user = User::new();
    user.write("cut.onnx", &relu()[..30]);
    user.write("models/small/other.onnx", &relu());
    for command in ["inspect", "run", "bench"] {
        user.fails(&format!("{command} cut.onnx"), "damaged");
        user.fails(&format!("{command} models"), "models is a folder");
        for name in ["none.onnx", "a/none.onnx", "./a/b/none.onnx", "models/small/none.onnx"] {
            user.fails(&format!("{command} {name}"), &format!("there is no file {name}"));
        }
    }
    assert!(user.hub.requests().is_empty());
}

#[test]
fn a_lone_array_goes_to_a_lone_input() {
    let user = User::new();
    let array = Tensor::new([[1.5f64, -2., 3.], [-4., 5., 6.]]).unwrap();
    user.save("x.npy", Ok(array.clone()));
    user.save("lr=0.1.npy", Ok(array.clone()));
    user.savez("unnamed.npz", &[("arr_0", &array)]);
    user.savez("more.npz", &[("x", &array), ("labels", &1.into())]);
    // The same array in Fortran order, as big-endian doubles.
    let header = b"{'descr': '>f8', 'fortran_order': True, 'shape': (2, 3), }\n";
    let elements = [1.5f64, -4., -2., 5., 3., 6.].map(f64::to_be_bytes).concat();
    let start = [b"\x93NUMPY\x01\x00".as_slice(), &(header.len() as u16).to_le_bytes()].concat();
    user.write("fortran.npy", &[&start[..], header, &elements].concat());

    for input in ["x.npy", "x=x.npy", "lr=0.1.npy", "unnamed.npz", "x=more.npz", "fortran.npy"] {
        let output = user.succeeds(&format!("run relu.onnx {input} --threads 1 --device cpu"));
        assert_eq!(output, ["y  float [2, 3]: 1.5 0.0 3.0 0.0 5.0 6.0\n", ""], "{input}");
    }
    assert!(user.succeeds("run relu.onnx more.npz")[1].contains("skipped labels"));
    user.save("pixels.npy", Tensor::new([[255u8, 0, 1]]));
    assert!(user.succeeds("run relu.onnx pixels.npy")[1].contains("not scaled"));
}

#[test]
fn several_inputs_go_by_name_or_in_the_order_of_savez() {
    let user = User::new();
    let [first, second] = [[10i64, 20], [1, 2]].map(|own| Tensor::new(own).unwrap());
    user.save("first.npy", first.to_dtype(DType::F64));
    user.save("second.npy", Ok(second.clone()));
    user.savez("first.npz", &[("first", &first)]);
    user.savez("named.npz", &[("first", &first), ("second=2", &second)]);
    user.savez("ordered.npz", &[("arr_0", &first), ("arr_1", &second)]);
    let apart = ["second=2=second.npy first=first.npy", "first.npz second=2=second.npy"];
    for inputs in ["named.npz", "ordered.npz", apart[0], apart[1]] {
        user.succeeds(&format!("run pair.onnx {inputs} --out out.npz --overwrite"));
        let outputs = io::load(user.path("out.npz")).unwrap();
        assert_eq!(outputs["/a/b:0"], [11, 22]);
        assert_eq!(outputs["difference"], [9, 18]);
        fs::remove_file(user.path("out.npz")).unwrap();
    }
}

#[test]
fn wrong_inputs_are_refused_with_their_cause() {
    let user = User::new();
    let one = Tensor::new([1]).unwrap();
    user.save("one.npy", Ok(one.clone()));
    user.save("half.npy", Tensor::new([1., 0.5]));
    user.save("nan.npy", Tensor::new([f32::NAN]));
    user.save("large.npy", Tensor::new([1i64 << 40]));
    user.save("huge.npy", Tensor::new([[1e300f64, 0., 0.]]));
    user.savez("other.npz", &[("p", &one), ("q", &one)]);
    user.savez("three.npz", &[("arr_0", &one), ("arr_1", &one), ("arr_2", &one)]);
    user.write("notes.npy", b"1, 2, 3");
    for (arguments, cause) in [
        ("relu.onnx", "the input x (float [batch, 3]) is missing"),
        ("relu.onnx none.npy", "cannot read none.npy"),
        ("relu.onnx notes.npy", "it is not a safetensors, NumPy or PyTorch file"),
        ("relu.onnx z=one.npy", "the model has no input z; it has x"),
        ("relu.onnx one.npy", "[batch, 3]"),
        ("relu.onnx one.npy x=one.npy", "the input x is given twice"),
        ("relu.onnx huge.npy", "x is of type float, which cannot hold the value 1e300"),
        ("pair.onnx one.npy", "give NAME=one.npy"),
        ("pair.onnx first=one.npy", "the input second=2 (int32 [n]) is missing"),
        ("pair.onnx first=half.npy", "cannot hold the value 0.5"),
        ("pair.onnx first=nan.npy", "cannot hold the value NaN"),
        ("pair.onnx first=large.npy", "cannot hold the value 1099511627776"),
        ("pair.onnx other.npz", "it holds p, q, but the model's inputs are first, second=2"),
        ("pair.onnx first=other.npz", "it has no array first, only p, q"),
        ("pair.onnx three.npz", "it holds arr_0, arr_1, arr_2"),
        ("relu.onnx --device abacus", "abacus"),
    ] {
        user.fails(&format!("run {arguments}"), cause);
    }
}

#[test]
fn a_large_output_is_summed_up() {
    let user = User::new();
    user.write("chain.onnx", &chain(&["Neg"]));
    let mut values = [1.0f32; 12];
    values[..4].copy_from_slice(&[f32::NAN, f32::INFINITY, -3., 10.]);
    user.save("x.npy", Tensor::new(values));
    let account = "[12]: min -10.0, mean -1.5, max 3.0, 2 NaN or infinite";
    user.prints("run chain.onnx x.npy", &[account]);
    user.save("x.npy", Tensor::zeros([0, 2]));
    user.prints("run chain.onnx x.npy", &["[0, 2]: empty"]);
    user.save("x.npy", Tensor::new([1; 11]));
    user.prints("run pair.onnx first=x.npy second=2=x.npy", &["[11]: min 2, mean 2.0, max 2"]);
}

#[test]
fn nothing_is_overwritten_by_accident() {
    let user = User::new();
    user.save("x.npy", Tensor::new([[-1f32, 2., 3.]]));
    let saved = || io::load_tensor(user.path("x.npy")).unwrap();
    user.fails("run relu.onnx x.npy --out x.npy", "x.npy exists; give --overwrite");
    user.fails("run relu.onnx x.npy --out relu.onnx --overwrite", "must end in .npy or .npz");
    user.fails("run relu.onnx x.npy --out none/y.npy", "the folder for none/y.npy");
    user.fails("run pair.onnx --out x.npy --overwrite", "end --out in .npz");
    assert_eq!(saved(), [[-1f32, 2., 3.]]);
    assert_eq!(user.succeeds("run relu.onnx x.npy --out x.npy --overwrite"), ["", ""]);
    assert_eq!(saved(), [[0f32, 2., 3.]]);
}

#[test]
fn bench_prints_the_shapes_that_it_used() {
    let user = User::new();
    user.write("picture.onnx", &picture());
    user.write("chain.onnx", &chain(&["Relu"]));
    user.save("five.npy", Tensor::ones([5]));
    let times = ["load", "first result", "median", "threads: 1"];
    user.prints("bench relu.onnx --threads 1 --device cpu --direct", &times);
    for (arguments, input) in [
        ("relu.onnx", "input x float [1, 3], random"),
        ("relu.onnx --shape x=4x3", "input x float [4, 3], random"),
        ("chain.onnx --shape 2x7", "input x float [2, 7], random"),
        ("picture.onnx", "input x float [1, 3, 224, 224], random"),
        ("pair.onnx --shape second=2=6", "input first int32 [6], ones"),
        ("pair.onnx first=five.npy", "[5], from a file input second=2 int32 [5], ones"),
    ] {
        user.prints(&format!("bench {arguments}"), &[input]);
    }
    for (arguments, cause) in [
        ("chain.onnx", "give --shape x=SIZES"),
        ("relu.onnx --shape 1,3", "sizes are joined by x"),
        ("relu.onnx --shape z=1x3", "no input z; it has x"),
        ("relu.onnx --shape 1x4", "[batch, 3]"),
        ("relu.onnx --shape 99999999999999999x3", "the input x"),
        ("pair.onnx --shape 5", "--shape needs NAME=SIZES"),
        ("pair.onnx first=five.npy --shape first=5", "given twice"),
        ("relu.onnx --kernel 5", "cannot be used with"),
        ("--shape 1x3 --input 1x3x8 --out-channels 4", "cannot be used with"),
        ("--shape 1x3", "<FILE>"),
        ("--device gpu", "<FILE>"),
    ] {
        user.fails(&format!("bench {arguments}"), cause);
    }
}

#[test]
fn a_profile_has_the_files_nodes_and_nothing_else() {
    let user = User::new();
    user.save("x.npy", Tensor::new([[1f64, 2., 3.]]));
    for command in ["bench relu.onnx", "run relu.onnx x.npy"] {
        let [_, profile] = user.succeeds(&format!("{command} --profile=trace.json"));
        let [_, row, _] = Vec::from_iter(profile.lines())[..] else { panic!("{profile}") };
        assert!(row.contains("Relu") && row.contains("rectifier"), "{profile}");
        assert!(fs::read_to_string(user.path("trace.json")).unwrap().contains("rectifier"));
    }
}

#[test]
fn names_cannot_control_the_terminal() {
    let user = User::new();
    let name = "a\u{1b}[2J\nb";
    user.write("named.onnx", &all_named(name, "Relu"));
    user.write("unknown.onnx", &all_named(name, name));
    user.save("x.npy", Tensor::ones([1]));
    for line in [
        "inspect named.onnx",
        "inspect unknown.onnx",
        "run unknown.onnx",
        "run named.onnx",
        "run named.onnx x.npy",
        "bench named.onnx --profile",
    ] {
        let output = user.command(line).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        let is_escaped = !text.contains('\u{1b}') && !text.contains("\nb");
        assert!(is_escaped && text.contains(r"a\u{1b}[2J\nb"), "{line}: {text:?}");
    }
}

#[test]
fn a_file_on_the_hub_comes_with_its_weights() {
    let user = User::new();
    user.write("hub/onnx/split.onnx", &split("./data/weights.bin"));
    user.save("x.npy", Tensor::new([1f32, 2.]));
    let run = "run owner/name@v1/onnx/split.onnx x.npy";
    user.fails(run, "it has no onnx/data/weights.bin");
    user.write("hub/onnx/data/weights.bin", &[10f32, 20.].map(f32::to_le_bytes).concat());
    user.prints(run, &["11.0 22.0"]);
    let downloads = user.hub.requests().into_iter().filter(|own| own.method == "GET");
    let paths = ["v1/onnx/split.onnx".into(), format!("{COMMIT}/onnx/data/weights.bin")];
    let paths = paths.map(|path| format!("/owner/name/resolve/{path}"));
    assert_eq!(Vec::from_iter(downloads.map(|own| own.path)), paths);

    user.prints(run, &["11.0 22.0"]);
    assert!(user.hub.requests().is_empty());
    user.prints("inspect other/name/onnx/split.onnx", &["faltung loads this file"]);
    user.prints("bench third/name/onnx/split.onnx", &["median"]);
    user.fails("inspect owner/name/none.onnx", "there is no file owner/name/none.onnx");
}
