//! The benchmark's own child processes: trials, and the balloon that takes memory away from them.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{self, ChildStdout, Command, Stdio};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, bail};

use crate::reader::Reader;
use crate::trial::Trial;

pub(crate) const PEERS_SCRIPT: &str = include_str!("contenders/peers.py");

/// A process that is spoken to in lines. It ends when its input closes, so it cannot outlive its parent.
pub(crate) struct Child {
    process: process::Child,
    output: BufReader<ChildStdout>,
    errors: Option<JoinHandle<String>>,
}

impl Child {
    pub(crate) fn trial(trial: &Trial) -> Result<Self> {
        let mut child = match &trial.reader {
            Reader::Peer { python, .. } => Self::spawn(Command::new(python).args(["-c", PEERS_SCRIPT, "trial"])),
            _ => Self::spawn(Command::new(std::env::current_exe()?).arg("trial")),
        }?;
        child.say(&serde_json::to_string(trial)?)?;
        child.hear()?;
        Ok(child)
    }

    pub(crate) fn spawn(command: &mut Command) -> Result<Self> {
        let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut process = piped.env("RUST_BACKTRACE", "0").spawn()?;
        let (output, mut errors) = process.stdout.take().zip(process.stderr.take()).context("no pipes")?;
        let errors = thread::spawn(move || {
            let mut text = String::new();
            let _ = errors.read_to_string(&mut text);
            text
        });
        Ok(Self { process, output: BufReader::new(output), errors: Some(errors) })
    }

    pub(crate) fn say(&mut self, line: &str) -> Result<()> {
        Ok(writeln!(self.process.stdin.as_mut().context("no pipe")?, "{line}")?)
    }

    pub(crate) fn hear(&mut self) -> Result<String> {
        let mut line = String::new();
        if self.output.read_line(&mut line)? == 0 {
            let errors = self.errors.take().and_then(|errors| errors.join().ok()).unwrap_or_default();
            bail!("{}: {}", self.process.wait()?, errors.trim());
        }
        Ok(line)
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
