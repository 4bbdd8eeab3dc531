//! Developers' commands. Run them as `cargo xtask COMMAND`.

use std::env;
use std::path::Path;
use std::process::{Command, ExitCode};

const USAGE: &str = "\
cargo xtask test            run every test, then the loom models
cargo xtask loom            run the loom models
cargo xtask lint            run rustfmt, clippy and rustdoc, with warnings denied
cargo xtask bench [FLAGS]   run the benchmark; --help lists its flags
cargo xtask soak [FLAGS]    run queries, cancellations and faults for a time
cargo xtask fuzz SECONDS    run each fuzzer, or the one named next (read, packed); needs cargo-fuzz and nightly
cargo xtask sample          write samples/events.arrow again";

fn main() -> ExitCode {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let result = match arguments[..] {
        ["test"] => cargo(&["test", "--locked", "--workspace"]).and_then(|()| loom()),
        ["loom"] => loom(),
        ["lint"] => lint(),
        ["bench", ..] => bench_binary("--release", &[&["run"], &arguments[1..]].concat()),
        ["soak", ..] => bench_binary("--release", &arguments),
        ["fuzz", seconds] => fuzz("read", seconds).and_then(|()| fuzz("packed", seconds)),
        ["fuzz", seconds, target] => fuzz(target, seconds),
        ["sample"] => bench_binary("--profile=dev", &["sample", "samples/events.arrow"]),
        _ => Err(USAGE.into()),
    };
    result.map_or_else(
        |message| {
            eprintln!("{message}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

const LOOM: [&str; 7] = ["--locked", "-p", "ringscan-uring-sched", "-p", "ringscan", "--features=loom", "--lib"];

fn loom() -> Result<(), String> {
    cargo(&[&["test"], &LOOM[..], &["loom_"]].concat())
}

fn lint() -> Result<(), String> {
    cargo(&["fmt", "--all", "--check"])?;
    cargo(&["fmt", "--manifest-path=fuzz/Cargo.toml", "--check"])?;
    cargo(&["clippy", "--locked", "--workspace", "--all-targets", "--", "-Dwarnings"])?;
    cargo(&[&["clippy", "--profile=test"], &LOOM[..], &["--", "-Dwarnings"]].concat())?;
    cargo(&["clippy", "--locked", "--manifest-path=fuzz/Cargo.toml", "--target-dir=target", "--", "-Dwarnings"])?;
    run(command().args(["doc", "--locked", "--workspace", "--no-deps"]).env("RUSTDOCFLAGS", "-Dwarnings"))
}

/// Paths among the arguments are the caller's, so this does not change folder.
fn bench_binary(profile: &str, arguments: &[&str]) -> Result<(), String> {
    // These start a real server.
    if arguments.iter().any(|argument| *argument == "--server" || argument.contains("tenants")) {
        cargo(&["build", "--locked", profile, "--bin=ringscan"])?;
    }
    if arguments.iter().any(|argument| argument.split([',', '=']).any(|word| word == "python")) {
        cargo(&["build", "--locked", profile, "--workspace", "--bins", "--lib"])?;
    }
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["run", "--locked", profile, "--bin=ringscan-bench", "--manifest-path"]).arg(root().join("Cargo.toml"));
    run(cargo.arg("--").args(arguments))
}

/// The tests of damage in the target's crate write the seeds.
fn fuzz(target: &str, seconds: &str) -> Result<(), String> {
    let package = match target {
        "read" => "ringscan-ipc-reader",
        "packed" => "ringscan-packing",
        _ => return Err(USAGE.into()),
    };
    let corpus = root().join("fuzz/corpus").join(target);
    run(command().args(["test", "-p", package, "damage"]).env("RINGSCAN_FUZZ_CORPUS", &corpus))?;
    let limits = [&format!("-max_total_time={seconds}"), "-max_len=32768", "-timeout=20", "-malloc_limit_mb=1024"];
    run(Command::new("cargo")
        .current_dir(root())
        .args(["+nightly", "fuzz", "run", "--sanitizer=none", target, "--"])
        .args(limits))
}

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap_or(Path::new("."))
}

fn command() -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(root());
    cargo
}

fn cargo(arguments: &[&str]) -> Result<(), String> {
    run(command().args(arguments))
}

fn run(command: &mut Command) -> Result<(), String> {
    // Build scripts that watch these would run again, and rebuild all that depends on them.
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("CARGO_PKG_")) {
        command.env_remove(name);
    }
    match command.env_remove("CARGO_MANIFEST_DIR").status() {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => {
            Err(format!("{status}: cargo {}", command.get_args().collect::<Vec<_>>().join(" ".as_ref()).display()))
        }
        Err(error) => Err(format!("cannot run cargo: {error}")),
    }
}
