//! The token and the certificates, which servers, workers and clients all take alike.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use subtle::ConstantTimeEq;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, crypto};
use tonic::codegen::http::HeaderValue;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint};

use crate::error::causes;
use crate::{Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A peer that answers no ping for this long is taken to be dead.
pub(crate) const PING_TIMEOUT: Duration = Duration::from_secs(8);
pub(crate) const PING_PERIOD: Duration = Duration::from_secs(2);

/// What one stream may have on its way. A connection's window is the largest there is, so that a stream whose reader
/// has paused never holds up the others.
pub(crate) const STREAM_WINDOW_BYTES: u32 = 4 << 20;
pub(crate) const CONNECTION_WINDOW_BYTES: u32 = (1 << 31) - 1;

/// A bearer token and TLS. The default has neither, which is enough on loopback.
#[derive(Clone, Default)]
#[must_use]
pub struct Security {
    pub(crate) token: Option<String>,
    /// The certificates and the key.
    identity: Option<(Vec<u8>, Vec<u8>)>,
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
        Self { identity: Some((certificates.as_ref().into(), key.as_ref().into())), ..self }
    }

    /// Trusts this authority, in PEM, in place of the system's when connecting.
    pub fn with_tls_authority(self, certificate: impl AsRef<[u8]>) -> Self {
        Self { authority: Some(Certificate::from_pem(certificate)), ..self }
    }

    /// The value of the `authorization` header.
    pub(crate) fn header(&self) -> Result<Option<HeaderValue>> {
        let Some(token) = &self.token else { return Ok(None) };
        let mut header = HeaderValue::try_from(format!("Bearer {}", checked_token(token)?)).map_err(Error::invalid)?;
        header.set_sensitive(true);
        Ok(Some(header))
    }

    /// `None` without TLS. It offers HTTP/1.1 too, for probes and scrapers.
    pub(crate) fn acceptor(&self) -> Result<Option<TlsAcceptor>> {
        let Some((certificates, key)) = &self.identity else { return Ok(None) };
        let invalid =
            |cause: &dyn fmt::Display| Error::invalid(format!("the certificate or its key cannot be used: {cause}"));
        let certificates =
            CertificateDer::pem_slice_iter(certificates).collect::<Result<_, _>>().map_err(|error| invalid(&error))?;
        let key = PrivateKeyDer::from_pem_slice(key).map_err(|error| invalid(&error))?;
        #[allow(deprecated, reason = "the other provider needs a C toolchain, and our clients use this one")]
        let builder = ServerConfig::builder_with_provider(Arc::new(crypto::ring::default_provider()));
        let config = builder.with_safe_default_protocol_versions();
        let config = config.and_then(|config| config.with_no_client_auth().with_single_cert(certificates, key));
        let mut config = config.map_err(|error| invalid(&error))?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(Some(Arc::new(config).into()))
    }

    /// Whether this is the server's own token. The CLI asks, so that its error can give a line of the configuration.
    #[doc(hidden)]
    pub fn has_token(&self, token: &str) -> bool {
        self.token.as_deref() == Some(token)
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
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES);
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

pub(crate) fn checked_token(token: &str) -> Result<&str> {
    let is_plain = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
    if is_plain { Ok(token) } else { Err(Error::invalid("the token must be one word of printable ASCII")) }
}

/// The token in an `authorization` header: a bearer's, or the password of any user.
pub(crate) fn token_in(header: &[u8]) -> Option<Vec<u8>> {
    let (scheme, value) = str::from_utf8(header).ok()?.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("Basic") {
        let pair = STANDARD_NO_PAD.decode(value.trim_end_matches('=')).ok()?;
        return Some(pair.splitn(2, |&byte| byte == b':').nth(1)?.into());
    }
    scheme.eq_ignore_ascii_case("Bearer").then(|| value.into())
}

pub(crate) fn is_same_token(known: &str, given: Option<&[u8]>) -> bool {
    known.as_bytes().ct_eq(given.unwrap_or_default()).into()
}

impl fmt::Debug for Security {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Security").field("has_token", &self.token.is_some()).finish_non_exhaustive()
    }
}
