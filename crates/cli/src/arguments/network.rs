//! The flags of servers, workers and their clients.

use std::net::{SocketAddr, ToSocketAddrs};
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result};
use clap::{Args, ValueHint};
use ringscan::internal::parse_size;
use ringscan::{AutoPack, Engine, PackOptions};
use ringscan_server::Security;

use super::{EngineArguments, SessionArguments, parse_disk_size};

#[derive(Args)]
pub(crate) struct ServeArguments {
    /// Any address but loopback needs a token
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:50051", value_parser = parse_address)]
    pub(crate) listen: SocketAddr,
    /// A TOML file of tables, views and tenants. SIGHUP reads it again
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub(crate) config: Option<PathBuf>,
    /// Add a line of JSON to this file for each query. SIGHUP opens it again
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub(crate) query_log: Option<PathBuf>,
    /// Send only types that older JDBC drivers and BI tools can read: Utf8 for string views, and so on
    #[arg(long)]
    pub(crate) plain_types: bool,
    /// How many long queries run at once. As many short ones run beside them [default: the number of cores]
    #[arg(long, value_name = "N", help_heading = "Limits")]
    pub(crate) max_queries: Option<NonZero<usize>>,
    /// How many of one tenant's queries may wait in line before more are refused
    #[arg(long, value_name = "N", default_value = "64", help_heading = "Limits")]
    pub(crate) max_waiting: usize,
    /// The longest statement
    #[arg(long, value_name = "SIZE", default_value = "1MiB", value_parser = parse_size, help_heading = "Limits")]
    pub(crate) max_statement_size: usize,
    /// How long a query may take, such as 90, 90s or 5m
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = parse_duration, help_heading = "Limits")]
    pub(crate) query_timeout: Duration,
    #[command(flatten)]
    pub(crate) session: SessionArguments,
    #[command(flatten)]
    pub(crate) service: ServiceArguments,
}

#[derive(Args)]
pub(crate) struct WorkerArguments {
    /// Any address but loopback needs a token
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:50052", value_parser = parse_address)]
    pub(crate) listen: SocketAddr,
    /// A folder or URL that it may read under. Give at least one
    #[arg(long = "root", value_name = "PATH", required = true)]
    pub(crate) roots: Vec<PathBuf>,
    /// Look for indexes and packed copies in this folder, and not beside the files
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub(crate) index_dir: Option<PathBuf>,
    /// Memory for sorts, joins and aggregates [default: two thirds of what --memory leaves, at least 256MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, help_heading = "Engine")]
    pub(crate) query_memory: Option<usize>,
    /// The most that they may have spilled to the temporary folder at once [default: 100GiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_disk_size, help_heading = "Engine")]
    pub(crate) spill_limit: Option<u64>,
    #[command(flatten)]
    pub(crate) service: ServiceArguments,
}

#[derive(Args)]
pub(crate) struct ServiceArguments {
    /// Answer the health checks here too, without TLS
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    pub(crate) health_listen: Option<SocketAddr>,
    /// Speak TLS, with this chain of certificates in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key", help_heading = "Security")]
    tls_cert: Option<PathBuf>,
    /// The certificate's key in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert", help_heading = "Security")]
    tls_key: Option<PathBuf>,
    #[command(flatten)]
    credentials: Credentials,
    /// Fault all of --memory in before listening, so that the first queries do not pay for it
    #[arg(long, help_heading = "Engine")]
    pub(crate) prefault: bool,
    /// Write packed copies and indexes in the background, as files arrive
    #[arg(long, help_heading = "Engine")]
    pub(crate) auto_pack: bool,
    /// The most that those copies may take. The newest files get them [default: 64GiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_disk_size, help_heading = "Engine")]
    pub(crate) pack_limit: Option<u64>,
    #[command(flatten)]
    pub(crate) engine: EngineArguments,
}

#[derive(Args)]
#[command(next_help_heading = "Security")]
pub(crate) struct Credentials {
    /// A file that holds the bearer token [default: the variable RINGSCAN_TOKEN, if it is set]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Trust this authority, in PEM, when connecting with TLS [default: the system's]
    #[arg(long, value_name = "FILE")]
    tls_ca: Option<PathBuf>,
}

fn read(path: &Path) -> Result<String> {
    fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}

fn trimmed(token: &str) -> String {
    token.trim_start_matches('\u{feff}').trim().into()
}

pub(crate) fn read_token(path: &Path) -> Result<String> {
    Ok(trimmed(&read(path)?))
}

impl Credentials {
    pub(crate) fn security(&self) -> Result<Security> {
        let token = match &self.token_file {
            Some(path) => Some(read_token(path)?),
            None => env::var("RINGSCAN_TOKEN").ok().filter(|token| !token.is_empty()).map(|token| trimmed(&token)),
        };
        let security = token.into_iter().fold(Security::new(), Security::with_token);
        Ok(self.tls_ca.as_deref().map(read).transpose()?.into_iter().fold(security, Security::with_tls_authority))
    }
}

impl ServiceArguments {
    pub(crate) fn start_packing(&self, engine: &Engine) -> Result<AutoPack> {
        Ok(engine.auto_pack(&self.pack_limit.into_iter().fold(PackOptions::new(), PackOptions::with_disk_bytes_max))?)
    }

    pub(crate) fn security(&self) -> Result<Security> {
        Ok(match self.tls_cert.as_ref().zip(self.tls_key.as_ref()) {
            Some((certificates, key)) => {
                self.credentials.security()?.with_tls_identity(read(certificates)?, read(key)?)
            }
            None => self.credentials.security()?,
        })
    }
}

/// A port alone is on loopback.
fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let port = text.trim_start_matches(':').parse::<u16>().map(|port| SocketAddr::from(([127, 0, 0, 1], port)));
    let address = || text.rsplit("://").next()?.to_socket_addrs().ok()?.min_by_key(SocketAddr::is_ipv6);
    port.ok().or_else(address).ok_or_else(|| "expected HOST:PORT, such as 127.0.0.1:50051".into())
}

pub(crate) fn parse_duration(text: &str) -> Result<Duration, String> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = [("ms", 0.001), ("", 1.0), ("s", 1.0), ("m", 60.0), ("min", 60.0), ("h", 3600.0)]
        .into_iter()
        .find(|it| it.0 == unit.trim());
    let seconds = number
        .trim()
        .parse::<f64>()
        .ok()
        .zip(unit)
        .map(|(number, unit)| number * unit.1)
        .filter(|seconds| *seconds > 0.0);
    seconds
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .ok_or_else(|| "expected a time such as 500ms, 90s or 5m".into())
}
