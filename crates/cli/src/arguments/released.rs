//! The command line of version 0.1.0. Scripts depend on it, so it may grow and must not otherwise change.

use std::collections::BTreeSet;

use clap::{Arg, ArgAction, Command, CommandFactory, Parser};

use super::Arguments;

// A line is a flag, or the position of an argument, and then words that `properties` must still give for it.
const ENGINE: &str = "
    --memory value
    --io value default=auto any-case =auto =uring =pread
    --strict switch
    --stats switch";
const STAGING: &str = "
    --stage-dir value
    --stage-limit value";
const CASTS: &str = "--cast value repeats";
const SESSION: &str = "
    --table value repeats
    --sorted-by value repeats
    --index-dir value
    --workers value repeats split=,
    --query-memory value";
const CREDENTIALS: &str = "
    --token-file value
    --tls-ca value";
const SERVICE: &str = "
    --tls-cert value
    --tls-key value
    --prefault switch";
const OUTPUT: &str = "
    --format value any-case =table =csv =json =arrow
    --output value -o
    --csv-escape-formulas switch
    --compression value --codec any-case =none =lz4 =zstd
    --batch-rows value --batch-size";
const PATHS: &str = "1 values repeats required";

const SQL: &str = "
    1 value
    --file value -f excludes:1
    --connect value excludes:--table excludes:--sorted-by excludes:--index-dir excludes:--cast excludes:--workers \
        excludes:--query-memory excludes:--memory excludes:--stats excludes:--stage-dir";
const CAT: &str = "
    --columns value repeats hyphens
    --rows value hyphens";
const INSPECT: &str = "
    --format value default=table any-case =table =json
    --json switch excludes:--format";
const SERVE: &str = "
    --listen value default=127.0.0.1:50051
    --max-queries value
    --max-waiting value default=64
    --max-statement-size value default=1MiB
    --query-timeout value default=5m";
const WORKER: &str = "
    --listen value default=127.0.0.1:50052
    --root value repeats required
    --index-dir value
    --query-memory value";

const COMMANDS: [(&str, &[&str]); 9] = [
    ("sql", &[SQL, CREDENTIALS, SESSION, CASTS, OUTPUT, ENGINE, STAGING]),
    ("cat", &[PATHS, CAT, CASTS, OUTPUT, ENGINE, STAGING]),
    ("inspect", &[PATHS, INSPECT, CASTS, ENGINE, STAGING]),
    ("index", &[PATHS, "--index-dir value", ENGINE, STAGING]),
    ("stage", &["1 value required", STAGING]),
    ("serve", &[SERVE, SESSION, CASTS, SERVICE, CREDENTIALS, ENGINE, STAGING]),
    ("worker", &[WORKER, SERVICE, CREDENTIALS, ENGINE, STAGING]),
    ("doctor", &["1 value default=."]),
    ("completions", &["1 value required =bash =elvish =fish =powershell =zsh"]),
];

fn name(argument: &Arg) -> String {
    match argument.get_long() {
        Some(long) => format!("--{long}"),
        None => argument.get_index().unwrap_or_default().to_string(),
    }
}

fn properties(command: &Command, argument: &Arg) -> BTreeSet<String> {
    let count = argument.get_num_args().unwrap();
    let kind = match (count.min_values(), count.max_values()) {
        (0, 0) => "switch",
        (1, 1) => "value",
        (1, usize::MAX) => "values",
        _ => "other",
    };
    let marks = [
        (kind, true),
        ("repeats", matches!(argument.get_action(), ArgAction::Append)),
        ("required", argument.is_required_set()),
        ("any-case", argument.is_ignore_case_set()),
        ("hyphens", argument.is_allow_hyphen_values_set()),
    ];
    let mut words: BTreeSet<_> = marks.into_iter().filter(|mark| mark.1).map(|mark| mark.0.to_owned()).collect();
    words.extend(argument.get_short().map(|short| format!("-{short}")));
    words.extend(argument.get_all_aliases().into_iter().flatten().map(|alias| format!("--{alias}")));
    words.extend(argument.get_value_delimiter().map(|delimiter| format!("split={delimiter}")));
    words.extend(argument.get_possible_values().iter().map(|value| format!("={}", value.get_name())));
    words.extend(command.get_arg_conflicts_with(argument).into_iter().map(|other| format!("excludes:{}", name(other))));
    if kind != "switch" {
        words.extend(argument.get_default_values().iter().map(|value| format!("default={}", value.display())));
    }
    words
}

/// `released` has a line for each argument that the command had.
fn check(command: &Command, released: &[Vec<&str>]) {
    let was_released = |name: &str| released.iter().any(|line| line[0] == name);
    for line in released {
        let place = format!("ringscan {} {}", command.get_name(), line[0]);
        let argument = command.get_arguments().find(|argument| name(argument) == line[0]);
        let now = properties(command, argument.unwrap_or_else(|| panic!("{place} is gone")));
        for word in &line[1..] {
            assert!(now.contains(*word), "{place} has lost {word}, and has {now:?}");
        }
        for word in now.iter().filter(|word| !line.contains(&word.as_str())) {
            let breaks_scripts = word == "required"
                || word.starts_with("split=")
                || word.starts_with("default=")
                || word.strip_prefix("excludes:").is_some_and(was_released);
            assert!(!breaks_scripts, "{place} has gained {word}");
        }
    }
    for argument in command.get_arguments().filter(|argument| argument.is_required_set()) {
        assert!(was_released(&name(argument)), "ringscan {} now requires {}", command.get_name(), name(argument));
    }
}

#[test]
fn every_released_command_and_flag_is_as_it_was() {
    let mut ringscan = Arguments::command();
    ringscan.build();
    check(&ringscan, &[vec!["--help", "switch", "-h"], vec!["--version", "switch", "-V"]]);
    for (name, groups) in COMMANDS {
        let lines = groups.iter().flat_map(|group| group.trim().lines()).chain(["--help switch -h"]);
        let released: Vec<_> = lines.map(|line| line.split_whitespace().collect()).collect();
        check(ringscan.find_subcommand(name).unwrap_or_else(|| panic!("ringscan {name} is gone")), &released);
    }
}

#[test]
fn every_released_way_to_write_a_value_is_taken() {
    let values: [(&str, &[&str]); 13] = [
        ("sql --memory", &["4194304", "256MiB", "8G", "8gb", "1.5 GiB", "4Gi", "1_000M", "25%"]),
        ("sql --query-memory", &["64MiB", "10%"]),
        ("sql --stage-limit", &["2T", "500GiB"]),
        ("sql --table", &["t=a.arrow", "t=~/data", "t=s3://logs/day=1"]),
        ("sql --sorted-by", &["time", "events=day, time DESC NULLS LAST", "\"a=b\" ASC"]),
        ("sql --cast", &["a=Float64", "a=double", "a=string", "a=Decimal128(18, 2)", "a=Timestamp(ms)"]),
        ("sql --batch-rows", &["1"]),
        ("cat a --rows", &["0..100", "5..", "..5", "..", "1_000..2_000"]),
        ("serve --listen", &["50051", ":50051", "127.0.0.1:0", "[::1]:1", "grpc://127.0.0.1:1"]),
        ("serve --query-timeout", &["90", "500ms", "1.5s", "5m", "5min", "1h"]),
        ("serve --max-queries", &["1"]),
        ("serve --max-waiting", &["0"]),
        ("serve --tls-cert a --tls-key", &["b"]),
    ];
    for (start, values) in values {
        for value in values {
            let words = ["ringscan"].into_iter().chain(start.split(' ')).chain([*value]);
            if let Err(error) = Arguments::try_parse_from(words) {
                panic!("ringscan {start} {value:?}: {error}");
            }
        }
    }
}
