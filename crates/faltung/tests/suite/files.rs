//! Files and checkpoints. Those that PyTorch and NumPy write are tested in `tests/pytorch`.

use std::fs;

use faltung::data::Dataset;
use faltung::io::{self, Checkpoint};
use faltung::nn::{self, Module, StateDict};
use faltung::{Conv, DType, ErrorKind, Result, Tensor, catch_warnings, optim};

fn safetensors(header: &str, elements: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), elements].concat()
}

#[test]
fn unaligned_safetensors_load() -> Result<()> {
    let header = r#"{"a":{"dtype":"I8","shape":[],"data_offsets":[0,1]},
        "b":{"dtype":"F64","shape":[1],"data_offsets":[1,9]},
        "c":{"dtype":"BF16","shape":[1],"data_offsets":[9,11]}}"#;
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("odd");
    fs::write(
        &path,
        safetensors(header, &[&[0xfe][..], &1.5f64.to_le_bytes(), &[0x40, 0x40]].concat()),
    )
    .unwrap();
    let state = io::load(&path)?;
    assert!(state["a"] == -2 && state["b"] == [1.5] && state["c"] == [3.0]);
    assert_eq!(state["c"].dtype(), DType::BF16);
    Ok(())
}

#[test]
fn what_no_tensor_can_hold_is_skipped_and_named() -> Result<()> {
    let header = r#"{"seed":{"dtype":"U64","shape":[],"data_offsets":[0,8]},
        "rope":{"dtype":"C64","shape":[],"data_offsets":[8,16]},
        "tiny":{"dtype":"F8_E4M3","shape":[2],"data_offsets":[16,18]},
        "sound":{"dtype":"I16","shape":[],"data_offsets":[18,20]}}"#;
    let file = safetensors(header, &[&[255; 18][..], &i16::MIN.to_le_bytes()].concat());
    let (state, warnings) = catch_warnings(|| io::from_bytes(&file));
    assert_eq!(state?, StateDict::from([("sound".into(), Tensor::new(-32768i32)?)]));
    let expected = "load: skipped what faltung cannot represent: rope (the dtype C64); \
                    tiny (the dtype F8_E4M3); seed (uint64 values beyond int64)";
    assert_eq!(warnings, [expected]);
    Ok(())
}

#[test]
fn a_pickle_loads_around_its_cycles_and_text() -> Result<()> {
    let start = b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.N.N.";
    // {"self": itself, "state": defaultdict({0: 7}), "names": ["x"] * 10}
    let dict = b"}q\0(U\x04selfh\0U\x05stateccollections\ndefaultdict\n)RK\0K\x07sU\x05names(";
    let file = [&start[..], dict, &b"U\x01x".repeat(10), b"tu.]."].concat();
    let (state, warnings) = catch_warnings(|| io::from_bytes(&file));
    assert_eq!(state?, StateDict::from([("state.0".into(), Tensor::new(7i64)?)]));
    let [warning] = &warnings[..] else { panic!("{warnings:?}") };
    assert!(warning.contains("self (a container inside itself); names.0, names.1"), "{warning}");
    assert!(warning.ends_with("names.7 and 2 more (text)"), "{warning}");
    Ok(())
}

#[test]
fn saving_under_the_name_of_another_format_warns() -> Result<()> {
    let (folder, state) = (tempfile::tempdir().unwrap(), nn::Linear::new(2, 2)?.state_dict());
    for (name, count) in [("pytorch_model.bin", 1), ("last.ckpt", 1), ("a.safetensors", 0)] {
        let path = folder.path().join(name);
        let (saved, warnings) = catch_warnings(|| io::save(&state, &path));
        saved?;
        assert_eq!(fs::read(&path).unwrap(), io::to_bytes(&state)?);
        assert_eq!(warnings.len(), count);
        assert!(warnings.iter().all(|text| text.contains(name) && text.contains("safetensors")));
    }
    Ok(())
}

#[test]
fn a_bad_file_is_named_with_its_fault() {
    let huge = r#"{"a":{"dtype":"F32","shape":[1099511627776],"data_offsets":[0,4398046511104]}}"#;
    let complex = r#"{"a":{"dtype":"C64","shape":[],"data_offsets":[0,8]}}"#;
    let cases = [
        ("empty", Vec::new(), "empty"),
        ("page", b"<!DOCTYPE html>".into(), "not a safetensors"),
        ("pointer", b"version https://git-lfs.github.com/spec/v1".into(), "git lfs pull"),
        ("huge", safetensors(huge, &[]), "a: the file is truncated"),
        ("complex", safetensors(complex, &[0; 7]), "a: the file is truncated"),
        ("index.json", br#"{"weight_map": {"a": "../secret"}}"#.into(), "outside"),
        ("index.json", br#"{"weight_map": {"a": "/secret"}}"#.into(), "outside"),
        ("index.json", br#"{"weight_map": {"a": "b/../../secret"}}"#.into(), "outside"),
        ("index.json", br#"{"weight_map": {"a": "gone.safetensors"}}"#.into(), "gone.safetensors"),
    ];
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes, fault) in cases {
        fs::write(folder.path().join(name), bytes).unwrap();
        let error = io::load(folder.path().join(name)).unwrap_err().to_string();
        assert!(error.contains(name) && error.contains(fault), "{error}");
    }
    assert_eq!(io::load(folder.path().join("absent")).unwrap_err().kind(), ErrorKind::Io);
}

#[test]
fn a_failed_save_keeps_the_old_file_and_leaves_no_other() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let (path, state) = (folder.path().join("x"), nn::Linear::new(2, 2)?.state_dict());
    fs::write(folder.path().join(".faltung-0.partial"), "left by a killed writer").unwrap();
    io::save(&state, &path)?;
    assert!(
        io::save(&StateDict::from([("__metadata__".into(), Tensor::ones([1])?)]), &path).is_err()
    );
    assert_eq!(io::load(&path)?, state);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    Ok(())
}

#[test]
fn a_resumed_run_has_the_bits_of_an_unbroken_one() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("checkpoint.safetensors");
    let data = (Tensor::randn([24, 2, 6])?, Tensor::randint(0, 4, [24])?);
    let run = |seed: u64, resume: bool, epochs: usize| {
        faltung::manual_seed(seed);
        let net = nn::Sequential::new()
            .then(nn::Conv1d::new(2, 4, 3, Conv::new())?)
            .then(nn::BatchNorm1d::new(4)?)
            .then(nn::Dropout::new(0.3))
            .then_fn(|x| x.mean(2));
        let (mut adam, mut start) = (optim::AdamW::new(&net), 0);
        if resume {
            let checkpoint = Checkpoint::load(&path)?;
            checkpoint.restore_model("net", &net)?;
            checkpoint.restore_optimizer("adam", &mut adam)?;
            checkpoint.restore_random();
            start = checkpoint.get("epoch")?;
        }
        for _ in start..epochs {
            for batch in data.batches(8).shuffled().workers(seed as usize) {
                let (x, labels) = batch?;
                adam.step(&net.forward(&x)?.cross_entropy(&labels)?.backward()?)?;
            }
        }
        Checkpoint::new()
            .model("net", &net)
            .optimizer("adam", &adam)
            .value("epoch", epochs)
            .save(&path)?;
        Ok::<_, faltung::Error>(fs::read(&path).unwrap())
    };
    let unbroken = run(0, false, 4)?;
    assert!(run(0, false, 2)? != unbroken && run(3, true, 4)? == unbroken);

    let checkpoint = Checkpoint::load(&path)?;
    let mut sgd = optim::Sgd::new(&nn::Linear::new(1, 1)?);
    let error = checkpoint.restore_optimizer("adam", &mut sgd).unwrap_err();
    assert_eq!(error.to_string(), "restore_optimizer: adam: it was saved as AdamW, not as Sgd");
    assert!(checkpoint.get::<u8>("step").unwrap_err().to_string().ends_with(r#"only ["epoch"]"#));
    Ok(())
}

#[test]
fn a_checkpoint_of_version_1_opens_and_a_later_one_says_so() -> Result<()> {
    let header = r#"{"__metadata__":{"faltung.checkpoint":"1","faltung.random":"[7, 0, 0, 0]",
        "part.w":"model","part.sgd":"Sgd","value.epoch":"3"},
        "sgd/lr":{"dtype":"F64","shape":[],"data_offsets":[0,8]},
        "sgd/0.step":{"dtype":"I64","shape":[],"data_offsets":[8,16]},
        "sgd/0.momentum_buffer":{"dtype":"F32","shape":[],"data_offsets":[16,20]},
        "w/0":{"dtype":"F32","shape":[],"data_offsets":[20,24]}}"#;
    let elements =
        [&0.5f64.to_le_bytes()[..], &1i64.to_le_bytes(), &4f32.to_le_bytes(), &9f32.to_le_bytes()]
            .concat();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("checkpoint");
    fs::write(&path, safetensors(header, &elements)).unwrap();

    let (checkpoint, model) = (Checkpoint::load(&path)?, [nn::Param::new(Tensor::zeros([])?)?]);
    let mut sgd = optim::Sgd::new(&model).momentum(0.5);
    checkpoint.restore_model("w", &model)?;
    checkpoint.restore_optimizer("sgd", &mut sgd)?;
    sgd.step(&model[0].get().backward()?)?;
    assert!(model[0].get() == 7.5 && checkpoint.get::<u8>("epoch")? == 3);
    checkpoint.restore_random();
    assert_eq!(
        Tensor::rand([2])?,
        faltung::with_generator(&mut faltung::Generator::new(7), || Tensor::rand([2]))?
    );

    fs::write(&path, safetensors(&header.replace(r#":"1""#, r#":"2""#), &elements)).unwrap();
    assert!(Checkpoint::load(&path).unwrap_err().to_string().contains("version 2"));
    Ok(())
}
