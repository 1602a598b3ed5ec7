//! Receiving a file's content, from where an earlier attempt or run stopped.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

use faltung::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use ureq::http::Method;

use super::client::{Client, RemoteFile, Response, header};
use super::retry::{Failure, Retries};
use super::{environment, failed_at};

/// Downloads to `path`, after the bytes that are already there. After an error, the file holds a
/// correct prefix of the content.
///
/// Each byte is written at its own offset, and the file is not truncated on a retry. So it stays
/// correct even with two writers, as on a cluster whose file locks only hold within one host.
pub(super) fn download(
    client: &Client,
    name: &str,
    remote: &RemoteFile,
    path: &Path,
) -> Result<()> {
    let file = File::options().write(true).create(true).truncate(false).open(path);
    let file = file.map_err(failed_at(path))?;
    let mut furthest = file.metadata().map_err(failed_at(path))?.len();
    let mut download = Download { client, remote, path, file, len: furthest, bar: bar(name) };
    let mut retries = Retries::new(name);
    while let Err(failure) = download.attempt() {
        // An attempt that made progress resets the count of retries.
        if download.len > furthest {
            (furthest, retries) = (download.len, Retries::new(name));
        }
        download.bar.suspend(|| retries.pause(failure))?;
    }
    download.file.sync_all().map_err(failed_at(path))
}

struct Download<'a> {
    client: &'a Client,
    remote: &'a RemoteFile,
    path: &'a Path,
    file: File,
    /// How many bytes have arrived.
    len: u64,
    bar: ProgressBar,
}

impl Download<'_> {
    fn attempt(&mut self) -> Result<(), Failure> {
        // A server refuses a range that starts at the end of the file, so ask for at least the last
        // byte. If the size is unknown, start again from 0.
        let start = self.remote.size.map_or(0, |size| self.len.min(size.saturating_sub(1)));
        let response = self.client.send(Method::GET, &self.remote.uri, start)?;
        let (start, total) =
            extent(&response).filter(|&(own, _)| own <= start).ok_or_else(|| {
                Failure::Permanent("the server sent another part than it was asked for".into())
            })?;
        let size = self.remote.size.or(total);
        check_size(size, total)?;
        self.len =
            self.file.seek(SeekFrom::Start(start)).map_err(|error| self.unwritable(error))?;
        size.into_iter().for_each(|size| self.bar.set_length(size));
        self.bar.set_position(start);
        self.bar.reset_eta();

        let (mut body, mut buffer) = (response.into_body().into_reader(), vec![0; 1 << 16]);
        while size.is_none_or(|size| self.len <= size) {
            let count = match body.read(&mut buffer) {
                Ok(0) => break,
                Ok(count) => count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(error) => {
                    return Err(self.client.failure(&Method::GET, &self.remote.uri, error.into()));
                }
            };
            self.file.write_all(&buffer[..count]).map_err(|error| self.unwritable(error))?;
            self.len += count as u64;
            self.bar.set_position(self.len);
        }
        // A complete response of the wrong size is not the file, but perhaps an error page. Delete
        // it.
        check_size(size, Some(self.len)).inspect_err(|_| _ = fs::remove_file(self.path))?;
        self.file.set_len(self.len).map_err(|error| self.unwritable(error))
    }

    fn unwritable(&self, error: io::Error) -> Failure {
        Failure::Permanent(format!("{}: {error}", self.path.display()))
    }
}

/// Where in the file a response's body starts, and the size of the whole file if it says that.
fn extent(response: &Response) -> Option<(u64, Option<u64>)> {
    if response.status() != 206 {
        return Some((0, header(response, "content-length").and_then(|len| len.parse().ok())));
    }
    let range = header(response, "content-range")?.strip_prefix("bytes ")?;
    Some((range.split_once('-')?.0.parse().ok()?, range.split_once('/')?.1.parse().ok()))
}

fn check_size(expected: Option<u64>, found: Option<u64>) -> Result<(), Failure> {
    match expected.zip(found) {
        Some((expected, found)) if expected != found => Err(Failure::Permanent(format!(
            "the file has {expected} bytes, but the server sent {found}"
        ))),
        _ => Ok(()),
    }
}

/// A bar that shows only on a terminal.
fn bar(name: &str) -> ProgressBar {
    if environment::is_on("HF_HUB_DISABLE_PROGRESS_BARS") {
        return ProgressBar::hidden();
    }
    let template = "{prefix}  {wide_bar} {bytes}/{total_bytes}  {bytes_per_sec}";
    ProgressBar::no_length()
        .with_style(ProgressStyle::with_template(template).expect("the template is valid"))
        .with_prefix(name.to_owned())
        .with_finish(ProgressFinish::AndClear)
}
