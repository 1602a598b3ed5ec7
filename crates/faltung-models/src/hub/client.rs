//! Requests to the Hub: their redirects, token, proxy and time limits.

use std::sync::Arc;
use std::time::Duration;

use faltung::Result;
use faltung_core::{bail, ensure};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ureq::http::{HeaderValue, Method, Request, Uri};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, Body, Proxy};

use super::environment;
use super::retry::{Failure, Retries};
use crate::name::is_component;

pub(super) type Response = ureq::http::Response<Body>;

const MAX_REDIRECTS: usize = 20;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// What the Hub says about a file.
pub(super) struct RemoteFile {
    pub uri: Uri,
    pub commit: String,
    /// The content's hash, which is also its file name in the cache.
    pub etag: String,
    pub size: Option<u64>,
}

pub(super) struct Client {
    agent: Agent,
    has_certificates: bool,
    endpoint: Uri,
    authorization: Option<HeaderValue>,
    head_timeout: Duration,
    get_timeout: Duration,
}

impl Client {
    pub fn new() -> Result<Client> {
        let endpoint = environment::endpoint().parse::<Uri>().ok();
        let Some(endpoint) = endpoint.filter(|uri| origin(uri).is_some()) else {
            bail!(Argument, "HF_ENDPOINT must be an address that starts with https:// or http://");
        };
        let bearer = |token| HeaderValue::try_from(format!("Bearer {token}"));
        let Ok(mut authorization) = environment::token()?.map(bearer).transpose() else {
            bail!(Argument, "the Hugging Face token has a line break or a control character in it");
        };
        authorization.iter_mut().for_each(|value| value.set_sensitive(true));

        let certificates = rustls_native_certs::load_native_certs().certs;
        let roots = certificates.iter().map(|der| Certificate::from_der(der).to_owned());
        #[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds fast")]
        let provider = rustls::crypto::ring::default_provider();
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::Specific(Arc::new(roots.collect())))
            .unversioned_rustls_crypto_provider(Arc::new(provider));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("faltung/", env!("CARGO_PKG_VERSION")))
            .accept_encoding("identity")
            .http_status_as_error(false)
            .max_redirects(0);
        Ok(Client {
            agent: config.build().into(),
            has_certificates: !certificates.is_empty(),
            endpoint,
            authorization,
            head_timeout: environment::timeout("HF_HUB_ETAG_TIMEOUT")?,
            get_timeout: environment::timeout("HF_HUB_DOWNLOAD_TIMEOUT")?,
        })
    }

    /// Asks about a file, which the repository may not have.
    pub fn describe(
        &self,
        repository: &str,
        revision: &str,
        file: &str,
    ) -> Result<Option<RemoteFile>> {
        let encode = |part| utf8_percent_encode(part, RESERVED).to_string();
        let (endpoint, path) =
            (self.endpoint.to_string(), Vec::from_iter(file.split('/').map(encode)));
        let (endpoint, path) = (endpoint.trim_end_matches('/'), path.join("/"));
        let uri = format!("{endpoint}/{repository}/resolve/{}/{path}", encode(revision));
        let uri: Uri = uri.parse().or_else(|error| bail!(Argument, "{error}"))?;

        let mut retries = Retries::new(file);
        let response = loop {
            match self.send(Method::HEAD, &uri, 0) {
                Ok(response) => break response,
                Err(Failure::Missing(_)) => return Ok(None),
                Err(failure) => retries.pause(failure)?,
            }
        };
        let etag = header(&response, "x-linked-etag").or(header(&response, "etag"));
        let etag = etag.map(|etag| etag.trim_start_matches("W/").trim_matches('"'));
        let (Some(commit), Some(etag)) = (header(&response, "x-repo-commit"), etag) else {
            bail!(
                Io,
                "the answer has no X-Repo-Commit or no ETag, so it is not from Hugging Face; check \
                 HF_ENDPOINT and any proxy"
            );
        };
        ensure!(
            is_component(commit) && is_component(etag),
            Io,
            "the answer has the commit {commit:?} and the ETag {etag:?}, which must be file names"
        );
        let size = match response.status().is_redirection() {
            true => header(&response, "x-linked-size"),
            false => header(&response, "x-linked-size").or(header(&response, "content-length")),
        };
        let size = size.and_then(|size| size.parse().ok());
        Ok(Some(RemoteFile { uri, commit: commit.into(), etag: etag.into(), size }))
    }

    /// Sends a request for the bytes from `start` on, and follows redirects. `HEAD` stops at the
    /// Hub's redirect to the file's storage, since only that response has the commit.
    pub fn send(&self, method: Method, uri: &Uri, start: u64) -> Result<Response, Failure> {
        let mut uri = uri.clone();
        for _ in 0..MAX_REDIRECTS {
            let response = self.send_once(&method, &uri, start)?;
            let location = header(&response, "location");
            let Some(location) = location.filter(|_| response.status().is_redirection()) else {
                return checked(response, &uri);
            };
            if method == Method::HEAD && response.headers().contains_key("x-linked-etag") {
                return Ok(response);
            }
            uri = resolve(&uri, location).ok_or_else(|| {
                Failure::Permanent(format!("{} redirects to an invalid address", host(&uri)))
            })?;
        }
        Err(Failure::Permanent(format!("{} redirects without end", host(&uri))))
    }

    fn send_once(&self, method: &Method, uri: &Uri, start: u64) -> Result<Response, Failure> {
        if uri.scheme_str() == Some("https") && !self.has_certificates {
            let cause = "the system has no CA certificates; install them, or set SSL_CERT_FILE";
            return Err(Failure::Permanent(cause.into()));
        }
        let mut request = Request::builder().method(method).uri(uri);
        if let Some(value) = &self.authorization
            && origin(uri) == origin(&self.endpoint)
        {
            request = request.header("authorization", value);
        }
        if start > 0 {
            request = request.header("range", format!("bytes={start}-"));
        }
        let request = request.body(()).map_err(|error| Failure::Permanent(error.to_string()))?;
        let limit = Some(if method == Method::HEAD { self.head_timeout } else { self.get_timeout });
        let request = (self.agent.configure_request(request))
            .proxy(proxy(uri)?)
            .timeout_resolve(limit)
            .timeout_connect(limit)
            .timeout_per_write(limit)
            .timeout_per_read(limit);
        self.agent.run(request.build()).map_err(|error| self.failure(method, uri, error))
    }

    /// Explains why a request or its body broke off.
    pub fn failure(&self, method: &Method, uri: &Uri, error: ureq::Error) -> Failure {
        let (variable, limit) = match *method {
            Method::HEAD => ("HF_HUB_ETAG_TIMEOUT", self.head_timeout.as_secs()),
            _ => ("HF_HUB_DOWNLOAD_TIMEOUT", self.get_timeout.as_secs()),
        };
        let host = host(uri);
        match error {
            ureq::Error::Timeout(_) => {
                Failure::Transient(format!("{host} sent nothing for {limit} s ({variable})"))
            }
            // TLS reports a certificate that it rejects as invalid data.
            ureq::Error::Io(error) if error.kind() != std::io::ErrorKind::InvalidData => {
                Failure::Transient(format!("{host}: {error}"))
            }
            ureq::Error::Io(error) => Failure::Permanent(format!("{host}: {error}")),
            error => Failure::Permanent(format!("{host}: {error}")),
        }
    }
}

pub(super) fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// The response, if its status is one of success.
fn checked(response: Response, uri: &Uri) -> Result<Response, Failure> {
    let status = response.status();
    let mut answer = format!("{} answered {status}", host(uri));
    answer.extend(header(&response, "x-error-message").map(|message| format!(": {message}")));
    Err(match (status.as_u16(), header(&response, "x-error-code")) {
        (200 | 206, _) => return Ok(response),
        (_, Some("RevisionNotFound")) => {
            Failure::Permanent(format!("the model has no such revision ({answer})"))
        }
        (_, Some("GatedRepo")) => Failure::Permanent(format!(
            "the model is gated; accept its terms, and set HF_TOKEN ({answer})"
        )),
        (401, _) | (_, Some("RepoNotFound")) => Failure::Permanent(format!(
            "there is no such model, or it needs a valid HF_TOKEN ({answer})"
        )),
        (404, _) => Failure::Missing(answer),
        (408 | 429 | 500 | 502..=504, _) => Failure::Transient(answer),
        _ => Failure::Permanent(answer),
    })
}

/// The host alone, for messages. The rest of an address may hold a password or a signature.
fn host(uri: &Uri) -> &str {
    uri.host().unwrap_or_default()
}

/// The scheme, host and port of an HTTP address.
fn origin(uri: &Uri) -> Option<(&str, String, u16)> {
    let (scheme, port) = match uri.scheme_str()? {
        "https" => ("https", 443),
        "http" => ("http", 80),
        _ => return None,
    };
    Some((scheme, uri.host()?.to_lowercase(), uri.port_u16().unwrap_or(port)))
}

/// The address that a `Location` header stands for.
fn resolve(base: &Uri, location: &str) -> Option<Uri> {
    let (scheme, authority) = (base.scheme()?, base.authority()?);
    let absolute = match location.split(['/', '?']).next()? {
        first if first.ends_with(':') => location.into(),
        _ if location.starts_with("//") => format!("{scheme}:{location}"),
        _ if location.starts_with('/') => format!("{scheme}://{authority}{location}"),
        "" => format!("{scheme}://{authority}{}{location}", base.path()),
        _ => format!("{scheme}://{authority}{}/{location}", base.path().rsplit_once('/')?.0),
    };
    absolute.parse().ok().filter(|uri| origin(uri).is_some())
}

/// The proxy for an address. ureq by itself would take one proxy for every scheme.
fn proxy(uri: &Uri) -> Result<Option<Proxy>, Failure> {
    let names = match uri.scheme_str() {
        Some("https") => ["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"],
        _ => ["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"],
    };
    let exceptions = environment::text(&["no_proxy", "NO_PROXY"]).unwrap_or_default();
    let is_exempt = exceptions.to_lowercase().split(',').any(|entry| {
        let (entry, host) = (entry.trim().trim_start_matches('.'), host(uri).to_lowercase());
        let with_port = format!("{host}:{}", origin(uri).map_or(0, |(.., port)| port));
        let covers = |name: &str| name == entry || name.ends_with(&format!(".{entry}"));
        entry == "*" || covers(&host) || covers(&with_port) || covers(host.trim_matches(['[', ']']))
    });
    let proxy = environment::text(&names).filter(|_| !is_exempt).map(|proxy| Proxy::new(&proxy));
    proxy.transpose().map_err(|_| {
        Failure::Permanent(format!("{} or ALL_PROXY is not the address of a proxy", names[1]))
    })
}

#[test]
fn locations_are_resolved() {
    let base = "https://hub.test/a/b?c".parse().unwrap();
    for (location, address) in [
        ("http://other.test:81/x?y", "http://other.test:81/x?y"),
        ("//other.test/x", "https://other.test/x"),
        ("/x?to=https://other.test", "https://hub.test/x?to=https://other.test"),
        ("x/y", "https://hub.test/a/x/y"),
        ("?x", "https://hub.test/a/b?x"),
    ] {
        assert_eq!(resolve(&base, location).unwrap().to_string(), address);
    }
    assert_eq!(resolve(&base, "ftp://other.test/x"), None);
}
