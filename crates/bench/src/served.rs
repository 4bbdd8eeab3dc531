//! `ringscan serve` as a process of its own, with tenants. It is the binary that was built beside this one.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Context, Result, ensure};
use ringscan_server::{Client, Security};

use crate::process;

pub(crate) struct Served {
    process: Child,
    url: String,
    config: PathBuf,
    pub(crate) reloads: Arc<AtomicU64>,
}

/// A tenant's section of the configuration. Its token is its name.
pub(crate) fn tenant(folder: &Path, name: &str, settings: &str) -> Result<String> {
    fs::create_dir_all(folder)?;
    fs::write(folder.join(format!("{name}.token")), name)?;
    Ok(format!("[tenants.{name}]\ntoken_file = \"{name}.token\"\n{settings}\n"))
}

impl Served {
    pub(crate) fn start(folder: &Path, config_text: &str, flags: &[String]) -> Result<Self> {
        let (binary, config) = (std::env::current_exe()?.with_file_name("ringscan"), folder.join("server.toml"));
        fs::write(&config, config_text)?;
        let mut command = Command::new(&binary);
        command.args(["serve", "--listen=127.0.0.1:0", "--config"]).arg(&config).args(flags).stderr(Stdio::piped());
        let started = command.env_remove("RINGSCAN_TOKEN").env_remove("RUST_LOG").spawn();
        let process = started.with_context(|| format!("cannot run {}; build ringscan-cli too", binary.display()))?;
        let mut this = Self { process, url: String::new(), config, reloads: Arc::default() };

        let mut lines = BufReader::new(this.process.stderr.take().context("the server has no stderr")?).lines();
        while this.url.is_empty() {
            let line = lines.next().context("the server has ended")??;
            ensure!(!line.starts_with("error"), "{line}");
            this.url = line.strip_prefix("listening on ").unwrap_or_default().into();
        }
        let reloads = Arc::clone(&this.reloads);
        std::thread::spawn(move || {
            for line in lines.map_while(Result::ok) {
                reloads.fetch_add(line.starts_with("reloaded").into(), Relaxed);
                if line.contains("panicked") {
                    eprintln!("{line}");
                }
            }
        });
        Ok(this)
    }

    /// A connection of its own.
    pub(crate) async fn client(&self, tenant: &str) -> Result<Client> {
        Ok(Client::connect(&self.url, &Security::new().with_token(tenant)).await?)
    }

    pub(crate) fn reload(&self, config_text: &str) -> Result<()> {
        // The server may be reading the file, and must see all of one version.
        let draft = self.config.with_extension("new");
        fs::write(&draft, config_text)?;
        fs::rename(draft, &self.config)?;
        ensure!(Command::new("sh").arg("-c").arg(format!("kill -HUP {}", self.process.id())).status()?.success());
        Ok(())
    }

    /// A number from the process's `status`. Sizes are in KiB.
    pub(crate) fn status(&self, name: &str) -> Result<f64> {
        process::figure(&format!("/proc/{}/status", self.process.id()), name)
    }

    pub(crate) fn descriptors(&self) -> Result<usize> {
        Ok(fs::read_dir(format!("/proc/{}/fd", self.process.id()))?.count())
    }

    pub(crate) fn has_thread(&self, name: &str) -> bool {
        let threads = fs::read_dir(format!("/proc/{}/task", self.process.id())).into_iter().flatten().flatten();
        let mut names = threads.filter_map(|thread| fs::read_to_string(thread.path().join("comm")).ok());
        names.any(|its_name| its_name.trim_end() == name)
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}
