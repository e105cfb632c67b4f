//! HTTP requests, with the system's certificates and proxy. The hub's token goes to the hub alone.

use super::checksum::{Checksum, is_hexadecimal};
use super::settings::{Settings, origin_of};
use crate::error::{Error, Result};
use std::path::PathBuf;
use std::sync::Arc;
use ureq::http::{Method, Response, StatusCode, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

const MAX_REDIRECTS: u32 = 10;

pub struct Client<'a> {
    agent: Agent,
    settings: &'a Settings,
}

/// An answer whose body has not been read.
pub struct Reply {
    /// The address that was asked for, as messages show it.
    pub address: PathBuf,
    pub status: StatusCode,
    pub body: Body,
    /// What the hub says of the file. Other servers are not believed.
    pub checksum: Option<Checksum>,
    pub commit: Option<String>,
}

impl<'a> Client<'a> {
    pub fn new(settings: &'a Settings) -> Self {
        #[expect(deprecated, reason = "the other provider adds minutes of C to every user's build")]
        let provider = rustls::crypto::ring::default_provider();
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(provider));
        let timeout = Some(settings.timeout);
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("darknet/", env!("CARGO_PKG_VERSION")))
            .accept_encoding("identity")
            .http_status_as_error(false)
            .timeout_resolve(timeout)
            .timeout_connect(timeout)
            .timeout_per_read(timeout)
            .timeout_per_write(timeout);
        Self { agent: config.build().new_agent(), settings }
    }

    pub fn is_hub(&self, address: &str) -> bool {
        origin_of(address).is_some_and(|own| own.eq_ignore_ascii_case(&self.settings.origin))
    }

    /// Asks the hub for a file's checksum and commit. Some mirrors state them only in this answer.
    pub fn head(&self, address: &str) -> Result<Reply> {
        self.follow(&Method::HEAD, address)
    }

    pub fn get(&self, address: &str) -> Result<Reply> {
        self.follow(&Method::GET, address)
    }

    /// Fails only if no answer comes.
    fn follow(&self, method: &Method, address: &str) -> Result<Reply> {
        let (shown, origin) = (shown(address), &self.settings.origin);
        let https_only = address.to_lowercase().starts_with("https:");
        let (mut next, mut checksum, mut commit) = (address.to_owned(), None, None);
        for _ in 0..MAX_REDIRECTS {
            let is_hub = self.is_hub(&next);
            let response =
                self.request(method, &next, https_only).map_err(|e| e.in_file(&shown))?;
            let header = |name| response.headers().get(name)?.to_str().ok().filter(|_| is_hub);
            let etag = header("x-linked-etag").or_else(|| header("etag"));
            let etag = etag.map(|etag| etag.trim_start_matches("W/").trim_matches('"'));
            checksum = checksum.or(etag.and_then(Checksum::parse));
            commit = commit.or(header("x-repo-commit").filter(|c| is_commit(c)).map(String::from));
            let mut status = response.status();
            if let Some(location) = header("location").filter(|_| status.is_redirection()) {
                next = match location.as_bytes() {
                    [b'/', b'/', ..] => {
                        format!("{}{location}", origin.split('/').next().unwrap_or_default())
                    }
                    [b'/', ..] => format!("{origin}{location}"),
                    _ => location.to_owned(),
                };
                if method == Method::GET || self.is_hub(&next) {
                    continue;
                }
                // The hub has the file in its storage, whose signed addresses may refuse HEAD.
                status = StatusCode::OK;
            }
            let body = response.into_body();
            return Ok(Reply { address: shown, status, body, checksum, commit });
        }
        Err(failure(&ureq::Error::TooManyRedirects).in_file(&shown))
    }

    /// The hub's redirects are left to the caller, since they carry the checksum.
    fn request(&self, method: &Method, address: &str, https_only: bool) -> Result<Response<Body>> {
        let is_hub = self.is_hub(address);
        if is_hub && self.settings.is_offline {
            let error = Error::new("HF_HUB_OFFLINE is set, and the cache does not have this");
            return Err(error.remedy("unset it, or name a copy that you have"));
        }
        let request =
            if method == Method::HEAD { self.agent.head(address) } else { self.agent.get(address) };
        let config = request.config().https_only(https_only);
        let request = config.max_redirects(if is_hub { 0 } else { MAX_REDIRECTS }).build();
        let request = match self.settings.token().filter(|_| is_hub) {
            Some(token) if !token.bytes().all(|byte| byte.is_ascii_graphic()) => {
                return Err(Error::new("the hub's token has a space or an unusual character")
                    .remedy("copy it into HF_TOKEN again, without quotes"));
            }
            Some(token) => request.header("authorization", format!("Bearer {token}")),
            None => request,
        };
        request.call().map_err(|cause| failure(&cause))
    }
}

impl Reply {
    pub fn successful(self) -> Result<Self> {
        let remedy = match self.status.as_u16() {
            200 => return Ok(self),
            401 | 403 => {
                "check the address; on the Hugging Face hub, set HF_TOKEN to one that may read it"
            }
            429 | 500.. => "try again later",
            _ => "check the address, or download the file another way and name your copy",
        };
        let error = Error::new(format!("the server answered {}", self.status));
        Err(error.in_file(&self.address).remedy(remedy))
    }
}

pub fn is_commit(text: &str) -> bool {
    text.len() == 40 && is_hexadecimal(text)
}

fn failure(cause: &ureq::Error) -> Error {
    let remedy = match cause {
        ureq::Error::Http(_) | ureq::Error::BadUri(_) => {
            "check the address, and write each space in it as %20"
        }
        _ => {
            "check the network, HTTPS_PROXY and the certificates (SSL_CERT_FILE), or download it \
             on another machine and name your copy"
        }
    };
    Error::new(format!("cannot download this: {cause}")).remedy(remedy)
}

/// Leaves out the password and the query, which may be secrets.
pub fn shown(address: &str) -> PathBuf {
    let show = |uri: Uri| {
        let host = uri.authority()?.as_str().rsplit('@').next()?;
        Some(format!("{}://{host}{}", uri.scheme()?, uri.path()))
    };
    address.parse().ok().and_then(show).unwrap_or_else(|| "the address".to_owned()).into()
}
