//! Models by name, from a mock of Hugging Face.

#![cfg(unix)]

#[path = "../../faltung-models/tests/mock/mod.rs"]
mod mock;

use std::fs::{self, File};
use std::io::Read;
use std::os::fd::FromRawFd;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::sleep;
use std::time::Duration;

use mock::{COMMIT, Reply, Request, Server, answer, etag};
use tempfile::TempDir;

const MODEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/version1/model");
const PICTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/version1/pictures/light/0.png");
const WEIGHTS: &str = "model.safetensors";

type Spoil = fn(Reply) -> Reply;

/// A user with an empty home folder and no variables, and the Hub that they see.
struct User {
    home: TempDir,
    hub: Server,
}

impl User {
    fn new(reply: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> User {
        User { home: TempDir::new().unwrap(), hub: Server::start(reply) }
    }

    fn plain() -> User {
        User::new(|request| answer(MODEL, request))
    }

    /// With a Hub that spoils so many of its answers to this method for the weights.
    fn unlucky(method: &'static str, times: usize, spoil: Spoil) -> User {
        let count = AtomicUsize::new(0);
        User::new(move |request| {
            let is_spoilt = request.is(method, WEIGHTS) && count.fetch_add(1, Relaxed) < times;
            if is_spoilt { spoil(answer(MODEL, request)) } else { answer(MODEL, request) }
        })
    }

    fn classify_with(&self, model: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_faltung"));
        command.args(["classify", PICTURE, "--model", model]).current_dir(&self.home).env_clear();
        command.env("HOME", self.home.path()).env("HF_ENDPOINT", format!("{}/", self.hub.address));
        command
    }

    fn classify(&self) -> Command {
        self.classify_with("owner/name")
    }

    fn cache(&self, path: &str) -> PathBuf {
        self.home.path().join(".cache/huggingface/hub").join(path)
    }

    fn cached(&self, file: &str) -> PathBuf {
        self.cache(&format!("models--owner--name/snapshots/{COMMIT}/{file}"))
    }

    /// The `Range` header of each download of the weights since the last call.
    fn ranges(&self) -> Vec<String> {
        let downloads = self.hub.requests().into_iter().filter(|own| own.is("GET", WEIGHTS));
        downloads.map(|own| own.header("range").unwrap_or("all").into()).collect()
    }

    #[track_caller]
    fn assert_has_weights(&self) {
        let original = fs::read(Path::new(MODEL).join(WEIGHTS)).unwrap();
        assert!(fs::read(self.cached(WEIGHTS)).unwrap() == original);
    }
}

/// Returns what the command wrote to standard error.
#[track_caller]
fn succeeds(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let [out, error] = [output.stdout, output.stderr].map(|own| String::from_utf8(own).unwrap());
    assert!(output.status.success() && out.contains("99.7%  light"), "{out}{error}");
    error
}

#[track_caller]
fn fails(command: &mut Command, cause: &str) -> String {
    let output = command.output().unwrap();
    let error = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.code() == Some(1) && error.contains(cause), "{error}");
    error
}

#[test]
fn the_cache_is_laid_out_as_pythons() {
    let user = User::plain();
    assert_eq!(succeeds(&mut user.classify()), "");
    assert_eq!(fs::read_to_string(user.cache("models--owner--name/refs/main")).unwrap(), COMMIT);
    let blob = format!("../../blobs/{}", etag(WEIGHTS));
    assert_eq!(fs::read_link(user.cached(WEIGHTS)).unwrap(), Path::new(&blob));
    assert_eq!(fs::read_dir(user.cache("models--owner--name/blobs")).unwrap().count(), 2);
    user.assert_has_weights();

    // A link that has lost its blob is mended.
    fs::remove_file(user.cached(WEIGHTS)).unwrap();
    symlink("nowhere", user.cached(WEIGHTS)).unwrap();
    succeeds(&mut user.classify());

    let user = User::plain();
    succeeds(user.classify().env("HF_HUB_DISABLE_SYMLINKS", "1"));
    assert!(user.cached(WEIGHTS).symlink_metadata().unwrap().is_file());
}

#[test]
fn a_cached_model_needs_no_network_and_no_certificates() {
    let user = User::plain();
    let without_certificates = || {
        let mut command = user.classify();
        command.env("HF_ENDPOINT", user.hub.address.replace("http", "https"));
        command.env("SSL_CERT_FILE", "/dev/null").env("SSL_CERT_DIR", user.home.path());
        command
    };
    fails(&mut without_certificates(), "no CA certificates");
    succeeds(&mut user.classify());
    user.hub.requests();
    succeeds(&mut without_certificates());
    succeeds(&mut user.classify_with(&format!("owner/name@{COMMIT}")));
    succeeds(user.classify().env("HF_HUB_OFFLINE", "1"));
    assert!(user.hub.requests().is_empty());
}

#[test]
fn offline_means_no_request() {
    let user = User::plain();
    fails(user.classify().env("HF_HUB_OFFLINE", "1"), "HF_HUB_OFFLINE");
    fails(user.classify().env("TRANSFORMERS_OFFLINE", "yes"), "TRANSFORMERS_OFFLINE");
    assert!(user.hub.requests().is_empty());
    succeeds(user.classify().env("HF_HUB_OFFLINE", "0"));
}

#[test]
fn variables_move_the_cache() {
    let variables = [
        ("XDG_CACHE_HOME", "$HOME/xdg", "xdg/huggingface/hub"),
        ("HF_HOME", "~/hf", "hf/hub"),
        ("HUGGINGFACE_HUB_CACHE", "${HOME}/old", "old"),
        ("HF_HUB_CACHE", "~/new", "new"),
    ];
    let user = User::plain();
    let mut command = user.classify();
    // Each variable wins over those before it.
    for (name, value, folder) in variables {
        succeeds(command.env(name, value));
        assert!(user.home.path().join(folder).join("models--owner--name").is_dir(), "{name}");
    }
    assert_eq!(fs::read_dir(&user.home).unwrap().count(), variables.len());
}

#[test]
fn without_home_the_cache_is_the_accounts() {
    let user = User::plain();
    let error = fails(user.classify().env_remove("HOME").env("HF_HUB_OFFLINE", "1"), "HF_");
    // bash asks the user database too.
    let home = Command::new("bash").args(["-c", "printf %s ~"]).env_remove("HOME").output();
    let cache =
        Path::new(str::from_utf8(&home.unwrap().stdout).unwrap()).join(".cache/huggingface");
    assert!(error.contains(cache.to_str().unwrap()) || error.contains("no home folder"), "{error}");
}

#[test]
fn an_error_page_is_not_cached() {
    let pages: [(Spoil, &str); 4] = [
        (|_| Reply::new(403, b"<html>"), "403 Forbidden"),
        (|_| Reply::new(404, b"<html>"), "404 Not Found"),
        (|_| Reply::new(200, b"<html>"), "but the server sent 6"),
        (|_| Reply::new(200, b"<html>").without("content-length"), "but the server sent 6"),
    ];
    for (page, cause) in pages {
        let user = User::unlucky("GET", 1, page);
        fails(&mut user.classify(), cause);
        assert!(!user.cached(WEIGHTS).exists());
        succeeds(&mut user.classify());
        user.assert_has_weights();
    }
}

#[test]
fn refusals_name_their_cause() {
    let refusals: [(Spoil, &str); 7] = [
        (|_| Reply::new(401, b""), "there is no such model, or it needs a valid HF_TOKEN"),
        (|_| Reply::new(403, b"").with("x-error-code", "GatedRepo"), "accept its terms"),
        (|_| Reply::new(404, b"").with("x-error-code", "RevisionNotFound"), "no such revision"),
        (|_| Reply::new(404, b""), "it has no model.safetensors"),
        (|_| Reply::new(200, b"<html>"), "it is not from Hugging Face"),
        (|_| Reply::new(302, b"").with("location", WEIGHTS), "redirects without end"),
        (|reply| reply.with("etag", "../x"), "must be file names"),
    ];
    for (refusal, cause) in refusals {
        fails(&mut User::unlucky("HEAD", usize::MAX, refusal).classify(), cause);
    }
    let user = User::plain();
    fails(user.classify().env("HF_HUB_ETAG_TIMEOUT", "soon"), "HF_HUB_ETAG_TIMEOUT must be");
    fails(user.classify().env("HF_ENDPOINT", "mirror"), "HF_ENDPOINT must be");
}

#[test]
fn a_busy_server_is_asked_again() {
    for method in ["HEAD", "GET"] {
        let user = User::unlucky(method, 2, |_| Reply::new(503, b"<html>"));
        assert!(succeeds(&mut user.classify()).contains("503 Service Unavailable; trying again"));
    }
}

#[test]
fn a_silent_server_is_given_up_on() {
    let user = User::unlucky("GET", 1, |reply| Reply { stalls: true, ..reply.cut(1000) });
    let warning = succeeds(user.classify().env("HF_HUB_DOWNLOAD_TIMEOUT", "1"));
    assert!(warning.contains("nothing for 1 s (HF_HUB_DOWNLOAD_TIMEOUT)"), "{warning}");
    assert!(user.ranges().contains(&"bytes=1000-".into()));

    let user = User::new(|_| {
        loop {
            std::thread::park();
        }
    });
    fails(user.classify().env("HF_HUB_ETAG_TIMEOUT", "1"), "nothing for 1 s (HF_HUB_ETAG_TIMEOUT)");
}

#[test]
fn a_broken_download_goes_on_from_where_it_broke() {
    // That is more failures than are allowed without progress.
    let user = User::unlucky("GET", 6, |reply| reply.cut(1000));
    succeeds(&mut user.classify());
    assert_eq!(user.ranges()[1..], [1, 2, 3, 4, 5, 6].map(|count| format!("bytes={count}000-")));
    user.assert_has_weights();

    // So does the next run.
    let user = User::unlucky("GET", 2, |reply| match reply.status {
        200 => reply.cut(1000),
        _ => Reply::new(403, b""),
    });
    fails(&mut user.classify(), "403");
    user.hub.requests();
    succeeds(&mut user.classify());
    assert_eq!(user.ranges(), ["bytes=1000-"]);
    user.assert_has_weights();
}

#[test]
fn a_server_may_ignore_ranges() {
    let user = User::new(|request| {
        let whole = answer(MODEL, &Request { headers: Default::default(), ..request.clone() });
        let is_first = request.is("GET", WEIGHTS) && request.header("range").is_none();
        if is_first { whole.cut(1000) } else { whole }
    });
    succeeds(&mut user.classify());
    user.assert_has_weights();
}

#[test]
fn a_process_waits_for_the_one_that_downloads() {
    let (user, name) = (User::plain(), etag(WEIGHTS));
    fs::create_dir_all(user.cache(".locks/models--owner--name")).unwrap();
    let lock =
        File::create(user.cache(&format!(".locks/models--owner--name/{name}.lock"))).unwrap();
    lock.lock().unwrap();
    let mut waiting = user.classify().stdout(Stdio::null()).spawn().unwrap();
    // That is longer than any time limit for a request.
    sleep(Duration::from_secs(12));
    assert!(waiting.try_wait().unwrap().is_none());
    fs::create_dir_all(user.cache("models--owner--name/blobs")).unwrap();
    let blob = user.cache(&format!("models--owner--name/blobs/{name}"));
    fs::copy(Path::new(MODEL).join(WEIGHTS), blob).unwrap();
    lock.unlock().unwrap();
    assert!(waiting.wait().unwrap().success() && user.ranges().is_empty());
}

#[test]
fn ranks_that_start_together_download_once() {
    let user = User::plain();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| succeeds(&mut user.classify()));
        }
    });
    assert_eq!(user.ranges(), ["all"]);
}

#[test]
fn the_token_goes_to_the_hub_alone() {
    let storage = Server::start(|request| answer(MODEL, request).without("x-repo-commit"));
    let address = storage.address.clone();
    // A renamed repository, whose weights are on another server, which has no Xet.
    let user = User::new(move |request| {
        let (file, path) = (answer(MODEL, request), &request.path);
        if let Some(rest) = path.strip_prefix("/owner/name") {
            Reply::new(307, b"").with("location", format!("/new/name{rest}"))
        } else if path.ends_with(WEIGHTS) {
            (Reply::new(302, b"moved").with("location", format!("{address}{path}")))
                .with("x-repo-commit", COMMIT)
                .with("x-linked-etag", "\"large\"")
                .with("x-linked-size", file.body.len())
                .with("x-xet-hash", "abc")
        } else {
            file
        }
    });
    fs::create_dir_all(user.cache("")).unwrap();
    fs::write(user.cache("../token"), "saved\n").unwrap();
    fs::write(user.home.path().join("other"), "moved").unwrap();
    let mut command = user.classify();
    for (variable, value, header) in [
        ("HF_HUB_DISABLE_XET", "1", Some("Bearer saved")),
        ("HF_TOKEN_PATH", "~/other", Some("Bearer moved")),
        ("HF_TOKEN", "given", Some("Bearer given")),
        ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "true", None),
    ] {
        succeeds(command.env(variable, value));
        assert!(user.hub.requests().iter().all(|own| own.header("authorization") == header));
        let [download] = &storage.requests()[..] else { panic!("the storage gets one request") };
        assert_eq!(download.header("authorization"), None);
        assert!(user.cache("models--owner--name/blobs/large").is_file());
        fs::remove_dir_all(user.cache("")).unwrap();
    }
}

#[test]
fn the_proxy_of_the_scheme_is_used() {
    let proxy = Server::start(|request| answer(MODEL, request));
    for (variable, exceptions, is_used) in [
        ("http_proxy", "", true),
        ("ALL_PROXY", "other.test", true),
        ("HTTPS_PROXY", "", false),
        ("HTTP_PROXY", "other.test, 127.0.0.1", false),
    ] {
        let user = User::plain();
        succeeds(user.classify().env(variable, &proxy.address).env("NO_PROXY", exceptions));
        let is_idle = [&user.hub, &proxy].map(|server| server.requests().is_empty());
        assert_eq!(is_idle, [is_used, !is_used], "{variable}");
    }
}

#[test]
fn a_revision_is_asked_for_once_and_then_its_commit() {
    for (model, revision, encoded) in [
        ("owner/name@v1.0", "v1.0", "v1.0"),
        ("hf-hub:owner/name", "main", "main"),
        ("hf_hub:owner/name@refs/pr/1", "refs/pr/1", "refs%2Fpr%2F1"),
    ] {
        let user = User::plain();
        succeeds(&mut user.classify_with(model));
        let heads = user.hub.requests().into_iter().filter(|own| own.method == "HEAD");
        let paths = [format!("{encoded}/config.json"), format!("{COMMIT}/{WEIGHTS}")];
        let paths = paths.map(|path| format!("/owner/name/resolve/{path}"));
        assert_eq!(Vec::from_iter(heads.map(|own| own.path)), paths);
        assert!(user.cache("models--owner--name/refs").join(revision).is_file());
        succeeds(user.classify_with(model).env("HF_HUB_OFFLINE", "1"));
    }
}

#[test]
fn a_sharded_model_loads_by_name() {
    let folder = TempDir::new().unwrap();
    faltung::io::save_sharded(&faltung::io::load(MODEL).unwrap(), &folder, 50_000).unwrap();
    fs::copy(Path::new(MODEL).join("config.json"), folder.path().join("config.json")).unwrap();
    let path = folder.path().to_owned();
    let user = User::new(move |request| answer(&path, request));
    succeeds(&mut user.classify());
    assert!(fs::read_dir(user.cached("")).unwrap().count() > 3);
    succeeds(user.classify().env("HF_HUB_OFFLINE", "1"));
}

#[test]
fn an_unknown_network_is_refused_before_its_weights() {
    for (old, new, cause) in [
        ("\"small\"", "\"vit_base_patch16_224\"", "vit_base_patch16_224 is none of"),
        ("\"small\"", r#""resnet18", "model_args": {"act_layer": "gelu"}"#, "act_layer"),
    ] {
        let config = fs::read_to_string(Path::new(MODEL).join("config.json")).unwrap();
        let config = config.replace(old, new);
        let user = User::new(move |_| {
            Reply::new(200, config.as_bytes()).with("x-repo-commit", COMMIT).with("etag", "config")
        });
        fails(&mut user.classify(), cause);
        assert!(user.hub.requests().iter().all(|own| own.path.ends_with("config.json")));
    }
}

#[test]
fn a_terminal_shows_the_progress() {
    for (is_disabled, is_shown) in [("0", true), ("1", false)] {
        let (mut screen, mut terminal) = (0, 0);
        // SAFETY: `openpty` writes two new descriptors, and its other arguments may be null.
        let [mut screen, terminal] = unsafe {
            assert_eq!(
                libc::openpty(&mut screen, &mut terminal, null_mut(), null_mut(), null_mut()),
                0
            );
            [screen, terminal].map(|descriptor| File::from_raw_fd(descriptor))
        };
        let reader = std::thread::spawn(move || {
            // Linux ends a terminal's output with an error.
            let mut shown = Vec::new();
            _ = screen.read_to_end(&mut shown);
            String::from_utf8_lossy(&shown).into_owned()
        });
        let user = User::plain();
        let variables = [("TERM", "xterm"), ("HF_HUB_DISABLE_PROGRESS_BARS", is_disabled)];
        succeeds(user.classify().envs(variables).stderr(terminal));
        let shown = reader.join().unwrap();
        assert_eq!(shown.contains(WEIGHTS) && shown.contains("KiB"), is_shown, "{shown}");
    }
}
