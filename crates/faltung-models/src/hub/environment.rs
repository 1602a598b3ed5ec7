//! The environment variables of Hugging Face's libraries. An empty one counts as unset.

use std::env;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::Duration;

use faltung::Result;
use faltung_core::{bail, ensure};

/// The value of the first of these variables that is set.
fn first(names: &[&str]) -> Option<OsString> {
    names.iter().filter_map(env::var_os).find(|value| !value.is_empty())
}

pub(super) fn text(names: &[&str]) -> Option<String> {
    first(names).map(|value| value.to_string_lossy().trim().into())
}

pub(super) fn is_on(name: &str) -> bool {
    text(&[name]).is_some_and(|value| ["1", "ON", "YES", "TRUE"].contains(&&*value.to_uppercase()))
}

/// The variable that forbids requests, if one does.
pub(super) fn offline() -> Option<&'static str> {
    let names = ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"];
    names.into_iter().find(|name| first(&[name]).is_some()).filter(|name| is_on(name))
}

pub(super) fn endpoint() -> String {
    let endpoint = text(&["HF_ENDPOINT"]);
    endpoint.as_deref().unwrap_or("https://huggingface.co").trim_end_matches('/').into()
}

pub(super) fn timeout(name: &str) -> Result<Duration> {
    let value = text(&[name]);
    match value.as_deref().unwrap_or("0").parse::<u64>() {
        Ok(0) => Ok(Duration::from_secs(10)),
        // A deadline much further away would overflow the clock.
        Ok(seconds) => Ok(Duration::from_secs(seconds.min(i32::MAX as u64))),
        Err(_) => bail!(
            Argument,
            "{name} must be a whole number of seconds, not {:?}",
            value.unwrap_or_default()
        ),
    }
}

pub(super) fn cache() -> Result<PathBuf> {
    let cache = path(&["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"], "hub");
    ensure!(
        !cache.starts_with("~"),
        Io,
        "this account has no home folder; set HF_HOME to a folder for the cache"
    );
    Ok(cache)
}

pub(super) fn token() -> Result<Option<String>> {
    if is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN") {
        return Ok(None);
    }
    if let Some(token) = text(&["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"]).filter(|own| !own.is_empty())
    {
        return Ok(Some(token));
    }
    let path = path(&["HF_TOKEN_PATH"], "token");
    match std::fs::read_to_string(&path) {
        Ok(token) => Ok(Some(token.trim().to_owned()).filter(|token| !token.is_empty())),
        // In a shared `HF_HOME`, the file may be another user's. Public models need no token.
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) => {
            Ok(None)
        }
        Err(error) => bail!(Io, "{}: {error}", path.display()),
    }
}

/// The path in one of these variables, or else `name` in `HF_HOME`. `~` and `$NAME` are expanded.
fn path(variables: &[&str], name: &str) -> PathBuf {
    let get = |names: &[&str]| first(names).map(PathBuf::from);
    let caches = get(&["XDG_CACHE_HOME"]).unwrap_or("~/.cache".into());
    let home = get(&["HF_HOME"]).unwrap_or(caches.join("huggingface"));
    let path = get(variables).unwrap_or(home.join(name));
    shellexpand::path::full_with_context_no_errors(&path, env::home_dir, |name| env::var_os(name))
        .into()
}
