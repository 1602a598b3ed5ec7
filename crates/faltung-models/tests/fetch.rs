//! `fetch`, which takes its settings from the environment. The command's `tests/hub.rs` tests the
//! downloads themselves, each in a process of its own.

#![cfg(feature = "hub")]

mod mock;

use std::{env, fs};

use faltung_models::fetch;
use mock::{COMMIT, Server, answer};

#[test]
fn any_file_is_fetched_from_a_folder_or_by_name() {
    let (folder, cache) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy().to_uppercase();
        if ["HF_", "HUGGING", "TRANSFORMERS_", "_PROXY"].iter().any(|part| text.contains(part)) {
            // SAFETY: this is the only test here, and it has started no thread yet.
            unsafe { env::remove_var(name) };
        }
    }
    let (file, root) = ("onnx/my model.onnx", folder.path().to_owned());
    fs::create_dir(root.join("onnx")).unwrap();
    fs::write(root.join(file), "graph").unwrap();
    fs::write(root.join("empty"), "").unwrap();
    assert_eq!(fetch(&root, file).unwrap(), root.join(file));

    let hub = Server::start(move |request| answer(&root, request));
    // SAFETY: the server's thread does not use the environment.
    unsafe {
        env::set_var("HF_HOME", cache.path());
        env::set_var("HF_ENDPOINT", &hub.address);
    }
    let path = fetch("owner/name", file).unwrap();
    assert_eq!(
        path,
        cache.path().join("hub/models--owner--name/snapshots").join(COMMIT).join(file)
    );
    assert_eq!(fs::read(path).unwrap(), b"graph");
    assert_eq!(hub.requests()[0].path, "/owner/name/resolve/main/onnx/my%20model.onnx");
    assert_eq!(fs::read(fetch("owner/name", "empty").unwrap()).unwrap(), b"");
    assert!(fetch("owner/name", "other").unwrap_err().to_string().contains("it has no other"));

    hub.requests();
    for file in ["", "../x", "/x", "a//b", "a\\b"] {
        let error = fetch("owner/name", file).unwrap_err().to_string();
        assert!(error.contains("is not the path of a file inside the model"), "{error}");
    }
    for model in ["name", "a/b/c", "a--b/c", "owner/name@", "owner/name@../x"] {
        let error = fetch(model, file).unwrap_err().to_string();
        assert!(error.contains("it is not a Hugging Face name"), "{error}");
    }
    assert!(hub.requests().is_empty());
}
