//! Who may use a worker: a shared token, and TLS wherever that token leaves the machine.

use std::fmt;
use std::net::SocketAddr;

use subtle::ConstantTimeEq;
use tonic::Status;
use tonic::codegen::http::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use tonic::transport::{Certificate, ClientTlsConfig, Identity, ServerTlsConfig};
use url::{Host, Url};

use crate::SqlError;

/// The token and certificates of a cluster. Its `Debug` form shows none of them.
#[derive(Clone)]
pub struct Access {
    bearer: HeaderValue,
    authority: Option<Certificate>,
    identity: Option<Identity>,
}

impl Access {
    /// Access by a token that the coordinator and all workers share. Without more, loopback only.
    pub fn new(token: &str) -> Result<Self, SqlError> {
        // A token read from a file tends to end in a line break.
        let token = token.trim();
        let printable =
            !token.is_empty() && token.bytes().all(|byte| (b' '..=b'~').contains(&byte));
        let bearer = HeaderValue::try_from(format!("Bearer {token}")).ok().filter(|_| printable);
        let mut bearer = bearer
            .ok_or_else(|| SqlError::invalid("the token must be printable ASCII, and not empty"))?;
        bearer.set_sensitive(true);
        Ok(Self { bearer, authority: None, identity: None })
    }

    /// Reaches workers over TLS, trusting those signed by this certificate authority (PEM).
    /// Workers need it too, since they call each other.
    pub fn with_authority(self, certificate: impl AsRef<[u8]>) -> Self {
        Self { authority: Some(Certificate::from_pem(certificate)), ..self }
    }

    /// Makes a worker serve over TLS, with this certificate chain and private key (PEM).
    pub fn with_identity(self, certificate: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> Self {
        Self { identity: Some(Identity::from_pem(certificate, key)), ..self }
    }

    pub(super) fn sign(&self, headers: &mut HeaderMap) {
        headers.insert(AUTHORIZATION, self.bearer.clone());
    }

    pub(super) fn admit(&self, headers: &HeaderMap) -> Result<(), Status> {
        let offered = headers.get(AUTHORIZATION).map_or_default(HeaderValue::as_bytes);
        match bool::from(offered.ct_eq(self.bearer.as_bytes())) {
            true => Ok(()),
            false => Err(Status::unauthenticated("the token is wrong")),
        }
    }

    /// The TLS with which to listen on `address`.
    pub(super) fn server_tls(
        &self,
        address: SocketAddr,
    ) -> Result<Option<ServerTlsConfig>, SqlError> {
        match (&self.identity, &self.authority) {
            (Some(identity), Some(_)) => {
                Ok(Some(ServerTlsConfig::new().identity(identity.clone())))
            }
            (None, None) if address.ip().is_loopback() => Ok(None),
            _ => Err(SqlError::invalid(format!(
                "to listen on {address} with TLS, which is a must off loopback, a worker needs a \
                 certificate, its key and the certificate authority"
            ))),
        }
    }

    /// The TLS with which to reach the worker at `url`.
    pub(super) fn client_tls(&self, url: &Url) -> Result<Option<ClientTlsConfig>, SqlError> {
        let is_loopback = match url.host() {
            Some(Host::Ipv4(ip)) => ip.is_loopback(),
            Some(Host::Ipv6(ip)) => ip.is_loopback(),
            host => host == Some(Host::Domain("localhost")),
        };
        match (&self.authority, url.scheme()) {
            (Some(authority), "https") => {
                Ok(Some(ClientTlsConfig::new().ca_certificate(authority.clone())))
            }
            (None, "http") if is_loopback => Ok(None),
            _ => Err(SqlError::invalid(format!(
                "worker {} must be reached over TLS, which needs a certificate authority",
                url.authority()
            ))),
        }
    }

    /// Reads `HOST:PORT`.
    pub(super) fn url(&self, address: &str) -> Result<Url, SqlError> {
        let address = address.trim();
        let scheme = if self.authority.is_some() { "https" } else { "http" };
        let has_port =
            address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        let url = Url::parse(&format!("{scheme}://{address}")).ok();
        url.filter(|_| has_port && !address.contains(['/', '@', '?', '#', '\\'])).ok_or_else(|| {
            SqlError::invalid(format!("'{}' is not a worker's HOST:PORT", address.escape_debug()))
        })
    }
}

impl fmt::Debug for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Access").finish_non_exhaustive()
    }
}

// These only judge addresses. None opens a socket.
#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn off_loopback_both_sides_insist_on_tls() {
        let plain = Access::new("secret").unwrap();
        let secured = plain.clone().with_authority("").with_identity("", "");
        for (address, is_loopback) in
            [("127.0.0.1:1", true), ("[::1]:1", true), ("0.0.0.0:1", false), ("192.0.2.1:1", false)]
        {
            assert_eq!(plain.server_tls(address.parse().unwrap()).is_ok(), is_loopback);
            assert_eq!(plain.client_tls(&plain.url(address).unwrap()).is_ok(), is_loopback);
            assert!(secured.server_tls(address.parse().unwrap()).unwrap().is_some());
            assert!(secured.client_tls(&secured.url(address).unwrap()).unwrap().is_some());
            assert!(secured.client_tls(&plain.url(address).unwrap()).is_err());
        }
        assert!(plain.client_tls(&plain.url("localhost.example:1").unwrap()).is_err());
    }

    #[test]
    fn an_address_is_a_host_and_a_port() {
        let access = Access::new("secret").unwrap();
        for bad in ["", "localhost", "localhost:x", "http://localhost:1", "me@localhost:1", ":1"] {
            assert!(access.url(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn only_the_whole_token_is_admitted_and_it_never_prints() {
        let access = Access::new("secret").unwrap();
        assert!(access.admit(&HeaderMap::new()).is_err());
        for (token, admitted) in [("secret\n", true), ("secre", false), ("secrets", false)] {
            let mut headers = HeaderMap::new();
            Access::new(token).unwrap().sign(&mut headers);
            assert_eq!(access.admit(&headers).is_ok(), admitted);
            assert!(!format!("{access:?} {headers:?}").contains("secre"));
        }
        assert!(Access::new(" ").is_err());
    }
}
