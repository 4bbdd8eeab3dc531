//! One cache for a host, and many hosts for one query.
//!
//! A [`Server`] lets every process on a host share one engine, over Arrow Flight SQL:
//!
//! ```
//! use futures::TryStreamExt;
//! use ringscan_server::{Client, Security, Server};
//! use ringscan_sql::Session;
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../samples/events.arrow");
//! let engine = ringscan::Engine::builder().build()?;
//! let session = Session::builder(&engine).with_concurrent_queries_max(4).with_waiting_queries_max(64).build()?;
//! session.register("events", engine.table(path));
//! let server = Server::new(&session).bind("127.0.0.1:0".parse()?, &Security::new()).await?;
//! let url = server.url();
//! tokio::spawn(server.serve(std::future::pending()));
//!
//! let client = Client::connect(&url, &Security::new()).await?;
//! let batches: Vec<_> = client.sql("SELECT max(bitrate_kbps) FROM events").await?.try_collect().await?;
//! assert_eq!(batches[0].num_rows(), 1);
//! # Ok(())
//! # }
//! ```
//!
//! With the `cluster` feature, a `Cluster` spreads a session's queries over `Worker`s.
#![forbid(unsafe_code)]

mod client;
#[cfg(feature = "cluster")]
mod cluster;
mod connection;
mod error;
mod flight;
mod listener;
mod security;

pub use client::Client;
#[cfg(feature = "cluster")]
pub use cluster::{Cluster, Worker};
pub use error::{Error, ErrorKind, Result};
pub use flight::Server;
pub use listener::Listener;
pub use ringscan_sql::{self, arrow, datafusion, ringscan};
pub use security::Security;
#[doc(hidden)]
pub use {flight::Reloader, ringscan_sql::split_statements};
