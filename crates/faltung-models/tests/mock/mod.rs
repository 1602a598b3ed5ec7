//! A stand-in for Hugging Face on loopback. A test takes the usual answer, and spoils it.

#![allow(dead_code)]

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::{fs, thread};

pub const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub path: String,
    /// The names are in lower case.
    pub headers: BTreeMap<String, String>,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }

    pub fn is(&self, method: &str, file: &str) -> bool {
        self.method == method && self.path.ends_with(file)
    }
}

pub struct Reply {
    pub status: u16,
    pub headers: BTreeMap<&'static str, String>,
    pub body: Vec<u8>,
    /// Whether the connection stays open after the body, until the client gives up.
    pub stalls: bool,
}

impl Reply {
    pub fn new(status: u16, body: &[u8]) -> Reply {
        let reply = Reply { status, headers: BTreeMap::new(), body: body.into(), stalls: false };
        reply.with("content-length", body.len())
    }

    pub fn with(mut self, name: &'static str, value: impl ToString) -> Reply {
        self.headers.insert(name, value.to_string());
        self
    }

    pub fn without(mut self, name: &str) -> Reply {
        self.headers.remove(name);
        self
    }

    /// The reply with its headers as they were, but at most so much of its body.
    pub fn cut(mut self, len: usize) -> Reply {
        self.body.truncate(len);
        self
    }
}

/// The Hub's answer for a repository that has the files of `folder`, under any name and revision.
pub fn answer(folder: impl AsRef<Path>, request: &Request) -> Reply {
    let file = request.path.splitn(6, '/').last().unwrap().replace("%20", " ");
    let Ok(content) = fs::read(folder.as_ref().join(&file)) else {
        return Reply::new(404, b"").with("x-error-code", "EntryNotFound");
    };
    let size = content.len();
    let reply = match request.header("range") {
        None => Reply::new(200, &content),
        Some(range) => {
            let start: usize = range["bytes=".len()..range.len() - 1].parse().unwrap();
            let range = format!("bytes {start}-{}/{size}", size - 1);
            Reply::new(206, &content[start..]).with("content-range", range)
        }
    };
    reply.with("x-repo-commit", COMMIT).with("etag", format!("W/\"{}\"", etag(&file)))
}

pub fn etag(file: &str) -> String {
    file.replace(|char: char| !char.is_alphanumeric(), "")
}

pub struct Server {
    pub address: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    pub fn start(reply: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Server {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = format!("http://{}", listener.local_addr().unwrap());
        let (requests, reply) = (Arc::new(Mutex::new(Vec::new())), Arc::new(reply));
        let server = Server { address, requests: requests.clone() };
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (requests, reply) = (requests.clone(), reply.clone());
                thread::spawn(move || {
                    serve(&stream, |request| {
                        requests.lock().unwrap().push(request.clone());
                        reply(request)
                    })
                });
            }
        });
        server
    }

    /// The requests since the last call.
    pub fn requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

/// Answers one request. Asked for a tunnel, it plays the proxy and then the server behind it.
fn serve(mut stream: &TcpStream, reply: impl Fn(&Request) -> Reply) -> io::Result<()> {
    let mut lines = BufReader::new(stream).lines().map_while(Result::ok);
    let first = lines.next().unwrap_or_default();
    let [method, path, _] = Vec::from_iter(first.split(' '))[..] else { return Ok(()) };
    let headers = lines.by_ref().map_while(|line| {
        line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.into()))
    });
    let request = Request { method: method.into(), path: path.into(), headers: headers.collect() };
    if method == "CONNECT" {
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        return serve(stream, reply);
    }
    let Reply { status, headers, body, stalls } = reply(&request);
    let headers = String::from_iter(headers.iter().map(|(name, own)| format!("{name}: {own}\r\n")));
    let head = format!("HTTP/1.1 {status} Mock\r\nconnection: close\r\n{headers}\r\n");
    stream.write_all(&[head.as_bytes(), if method == "HEAD" { &[] } else { &body }].concat())?;
    if stalls {
        lines.for_each(drop);
    }
    Ok(())
}
