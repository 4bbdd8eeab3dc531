//! The interactive shell. An error or Ctrl-C ends a statement, and the session and its cache go on.

use std::cell::RefCell;
use std::io::{self, Write};
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::{env, fs};

use anyhow::Result;
use rustyline::config::Behavior;
use rustyline::error::ReadlineError;
use rustyline::history::DefaultHistory;
use rustyline::{CompletionType, Config, Editor};

use super::Console;
use super::completion::Completion;
use super::script::Unfinished;

const HISTORY_ENTRIES: usize = 1000;

pub(super) fn run(console: &mut Console<'_>) -> Result<()> {
    let config = Config::builder().max_history_size(HISTORY_ENTRIES)?.behavior(Behavior::PreferTerm);
    let (config, console) = (config.completion_type(CompletionType::List).build(), RefCell::new(console));
    let (mut editor, history) = (Editor::<_, DefaultHistory>::with_config(config)?, history_file());
    // A home that is missing or read-only only means that history is not kept.
    let _ = history.as_ref().map(|path| editor.load_history(path));
    writeln!(
        io::stderr(),
        "Ringscan {}. End a statement with ; and see .help for the rest.",
        env!("CARGO_PKG_VERSION")
    )?;
    let (mut unfinished, mut entry) = (Unfinished::default(), String::new());
    loop {
        editor.set_helper(Some(Completion { console: &console, earlier: entry.clone() }));
        let text = match editor.readline(if unfinished.is_blank() { "ringscan> " } else { "     ...> " }) {
            Ok(text) => text,
            Err(ReadlineError::Interrupted) => {
                (unfinished, entry) = Default::default();
                continue;
            }
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(error.into()),
        };
        let mut console = console.borrow_mut();
        console.runner.forget_interrupt();
        entry.extend([&*text, "\n"]);
        let outcome = text.split('\n').try_fold(ControlFlow::Continue(()), |flow, line| {
            if flow.is_break() { Ok(flow) } else { unfinished.feed(&mut console, line, 0) }
        });
        if unfinished.is_blank() {
            editor.add_history_entry(std::mem::take(&mut entry).trim())?;
            let _ = history.as_ref().map(|path| editor.append_history(path));
        }
        match outcome {
            Ok(ControlFlow::Break(())) => return Ok(()),
            Ok(ControlFlow::Continue(())) => {}
            Err(error) if crate::is_broken_pipe(&error) => return Err(error),
            Err(error) => crate::report(&error),
        }
    }
}

fn history_file() -> Option<PathBuf> {
    let state = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let folder = state.or_else(|| Some(env::home_dir()?.join(".local/state")))?.join("ringscan");
    fs::create_dir_all(&folder).ok().map(|()| folder.join("history"))
}
