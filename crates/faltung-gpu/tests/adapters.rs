//! Choosing among adapters.

use std::env;
use std::process::Command;

use faltung::{Device, ErrorKind, Result, Tensor, catch_warnings};

#[test]
fn an_index_names_a_gpu() -> Result<()> {
    let (first, count) = ("gpu:0".parse::<Device>()?, Device::gpu_count());
    assert_eq!((first, first.to_string()), (Device::gpu()?, "gpu".into()));
    let there = Tensor::new([1.0f32, 2.0])?.to_device(first)?;
    for name in (1..count).map(|index| format!("gpu:{index}")) {
        let moved = there.to_device(name.parse()?)?;
        assert_eq!(moved.device().to_string(), name);
        assert_eq!(moved.add(&moved)?.to_vec::<f32>()?, [2.0, 4.0]);
        assert_eq!(moved.add(&there).unwrap_err().kind(), ErrorKind::Device);
    }

    let error = |name: &str| name.parse::<Device>().unwrap_err().to_string();
    let beyond = error(&format!("gpu:{count}"));
    assert!(beyond.contains(&format!("there is no gpu:{count}; gpu:0 is ")), "{beyond}");
    for name in ["gpu:", "gpu:-1", "gpu:00", "gpu:+0", "gpu:first", "gpu0"] {
        assert!(error(name).contains("no device is called"), "{name}");
    }
    Ok(())
}

/// A process opens its GPU once, so each case runs this test again in a new one.
#[test]
fn a_software_driver_gives_one_warning_unless_it_is_asked_for() {
    if env::var_os("TEST_IS_CHILD").is_some() {
        let open = || ["gpu", "gpu:0", "gpu"].map(|name| name.parse::<Device>().unwrap());
        let ([gpu, ..], warnings) = catch_warnings(open);
        return println!("{} gave {warnings:?}", gpu.description());
    }
    let run = |wanted: &str| {
        let output = Command::new(env::current_exe().unwrap())
            .args(["a_software_driver", "--nocapture"])
            .envs([("TEST_IS_CHILD", "1"), ("WGPU_ADAPTER_NAME", wanted)])
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    let text = run("");
    let software = ["llvmpipe", "Basic Render"].into_iter().find(|name| text.contains(name));
    assert_eq!(text.matches("a software driver").count(), software.iter().len(), "{text}");
    let text = run(software.unwrap_or_default());
    assert!(text.contains("gave []"), "{text}");
}
