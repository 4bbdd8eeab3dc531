//! The token and the certificates, which servers, workers and clients all take alike.

use std::fmt;
use std::time::Duration;

use tonic::codegen::http::HeaderValue;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};

use crate::error::causes;
use crate::{Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A peer that answers no ping for this long is taken to be dead.
pub(crate) const PING_TIMEOUT: Duration = Duration::from_secs(8);
pub(crate) const PING_PERIOD: Duration = Duration::from_secs(2);

/// A bearer token and TLS. The default has neither, which is enough on loopback.
#[derive(Clone, Default)]
#[must_use]
pub struct Security {
    token: Option<String>,
    pub(crate) identity: Option<Identity>,
    authority: Option<Certificate>,
}

impl Security {
    /// No token and no TLS.
    pub fn new() -> Self {
        Self::default()
    }

    /// A server or a worker asks this of every caller, and a client or a cluster sends it.
    pub fn with_token(self, token: impl Into<String>) -> Self {
        Self { token: Some(token.into()), ..self }
    }

    /// Makes a server or a worker speak TLS, with this chain of certificates and this key, both in PEM.
    pub fn with_tls_identity(self, certificates: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> Self {
        Self { identity: Some(Identity::from_pem(certificates, key)), ..self }
    }

    /// Trusts this authority, in PEM, in place of the system's when connecting.
    pub fn with_tls_authority(self, certificate: impl AsRef<[u8]>) -> Self {
        Self { authority: Some(Certificate::from_pem(certificate)), ..self }
    }

    /// The value of the `authorization` header.
    pub(crate) fn header(&self) -> Result<Option<HeaderValue>> {
        let header = |token: &String| {
            let is_plain = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
            let mut header = HeaderValue::try_from(format!("Bearer {token}")).ok().filter(|_| is_plain)?;
            header.set_sensitive(true);
            Some(header)
        };
        let invalid = || Error::invalid("the token must be one word of printable ASCII");
        self.token.as_ref().map(|token| header(token).ok_or_else(invalid)).transpose()
    }

    /// `url` has the scheme `grpc`, `grpc+tls`, `http` or `https`. With none, TLS is used if an authority is set.
    pub(crate) fn endpoint(&self, url: &str) -> Result<Endpoint> {
        let invalid = |cause: &str| Error::invalid(format!("{url}: {cause}"));
        let (is_tls, address) = match url.trim().split_once("://") {
            None => (self.authority.is_some(), url.trim()),
            Some(("grpc" | "grpc+tcp" | "http", address)) => (false, address),
            Some(("grpc+tls" | "https", address)) => (true, address),
            Some(_) => return Err(invalid("expected grpc://HOST:PORT or grpc+tls://HOST:PORT")),
        };
        let endpoint = Endpoint::from_shared(format!("{}://{address}", if is_tls { "https" } else { "http" }));
        let endpoint = endpoint.map_err(|error| invalid(&causes(&error)))?.connect_timeout(CONNECT_TIMEOUT);
        let endpoint = endpoint
            .http2_keep_alive_interval(PING_PERIOD)
            .keep_alive_timeout(PING_TIMEOUT)
            .http2_adaptive_window(true);
        if !is_tls {
            return Ok(endpoint);
        }
        let tls = self
            .authority
            .clone()
            .map_or_else(|| ClientTlsConfig::new().with_native_roots(), |it| ClientTlsConfig::new().ca_certificate(it));
        endpoint.tls_config(tls).map_err(|error| invalid(&causes(&error)))
    }
}

impl fmt::Debug for Security {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Security").field("has_token", &self.token.is_some()).finish_non_exhaustive()
    }
}
