//! Results: printed as Markdown as they come, and kept for the JSON file and the HTML page.

mod charts;
mod html;
mod table;
mod text;

use std::fmt;

use serde::Serialize;

pub(crate) use self::table::Table;
use self::text::Number;
use crate::series::{Series, percentile};

/// The figures that tables show, in order. The JSON file has them all.
const SHOWN: [&str; 13] = [
    "seconds",
    "GB/s",
    "queries/s",
    "p50 s",
    "p95 s",
    "CPU s",
    "disk MB",
    "hit rate",
    "major faults",
    "minor faults",
    "switches",
    "peak MiB",
    "page cache MB",
];

#[derive(Debug, Default, Serialize)]
pub(crate) struct Report {
    /// The machine, the settings and the input, as pairs of a name and a text.
    setup: Vec<(String, String)>,
    cases: Vec<Case>,
    curves: Vec<Curve>,
    headlines: Vec<Headline>,
    /// The range of each headline over the runs.
    summary: Option<Table>,
    /// The number of the present run, if there are several.
    #[serde(skip)]
    run: Option<u16>,
}

/// A finding that is followed from run to run.
#[derive(Debug, Serialize)]
struct Headline {
    name: String,
    values: Vec<f64>,
    target: Option<Target>,
}

#[derive(Debug, Serialize)]
struct Case {
    title: String,
    run: Option<u16>,
    /// A case has either its contenders' series or a table.
    contenders: Vec<Series>,
    table: Option<Table>,
    findings: Vec<Finding>,
}

#[derive(Debug, Serialize)]
struct Finding {
    what: String,
    value: f64,
    target: Option<Target>,
    met: Option<bool>,
}

#[derive(Debug, Clone, Copy, Serialize)]
pub(crate) enum Target {
    AtLeast(f64),
    AtMost(f64),
}

#[derive(Debug, Serialize)]
pub(crate) struct Curve {
    pub(crate) title: &'static str,
    pub(crate) x: &'static str,
    pub(crate) y: &'static str,
    pub(crate) points: Vec<(f64, f64)>,
}

impl Report {
    /// A line that is already there is not repeated.
    pub(crate) fn setup(&mut self, name: &str, text: impl fmt::Display) {
        let line = (name.to_owned(), text.to_string());
        if !self.setup.contains(&line) {
            println!("{}", format!("- {name}: {text}").replace(char::is_control, " "));
            self.setup.push(line);
        }
    }

    pub(crate) fn begin_run(&mut self, number: u16) {
        println!("\n## Run {number}\n");
        self.run = Some(number);
    }

    fn new_case(&self, title: &str, contenders: &[Series]) -> Case {
        Case { title: title.into(), run: self.run, contenders: contenders.into(), table: None, findings: Vec::new() }
    }

    /// A case that only the JSON file and the page show.
    pub(crate) fn case_unprinted(&mut self, title: &str, contenders: &[Series]) {
        self.cases.push(self.new_case(title, contenders));
    }

    pub(crate) fn table(&mut self, title: &str, table: Table) {
        println!("\n### {title}\n\n{table}");
        self.cases.push(Case { table: Some(table), ..self.new_case(title, &[]) });
    }

    pub(crate) fn case(&mut self, title: &str, contenders: &[Series]) {
        let case = self.new_case(title, contenders);
        let figures = case.figures();
        println!("\n### {title}\n\n| | {} |\n| --- |{}", figures.join(" | "), " ---: |".repeat(figures.len()));
        for series in contenders {
            let cell = |figure: &&str| match (Number(series.median(figure)), series.spread(figure)) {
                (median, (least, most)) if *figure == "seconds" => {
                    format!("{median} ({}-{})", Number(least), Number(most))
                }
                (median, _) => median.to_string(),
            };
            println!("| {} | {} |", series.name, figures.iter().map(cell).collect::<Vec<_>>().join(" | "));
        }
        println!();
        self.cases.push(case);
    }

    /// Something that follows from the last case.
    pub(crate) fn finding(&mut self, what: impl Into<String>, value: f64, target: impl Into<Option<Target>>) {
        let finding = Finding::new(what.into(), value, target.into());
        println!("- {}: {}{}", finding.what, Number(value), finding.verdict());
        if let Some(case) = self.cases.last_mut() {
            case.findings.push(finding);
        }
    }

    /// A finding that is also given at the end, with its range over the runs.
    pub(crate) fn headline(&mut self, what: impl Into<String>, value: f64, target: impl Into<Option<Target>>) {
        let (what, target) = (what.into(), target.into());
        let name = self.cases.last().map_or_else(|| what.clone(), |case| format!("{}: {what}", case.title));
        match self.headlines.iter_mut().find(|headline| headline.name == name) {
            Some(headline) => headline.values.push(value),
            None => self.headlines.push(Headline { name, values: vec![value], target }),
        }
        self.finding(what, value, target);
    }

    /// A headline's target is judged on its median.
    pub(crate) fn sum_up_headlines(&mut self) {
        if self.headlines.is_empty() {
            return;
        }
        let mut table = Table::new("Over the runs", ["Least", "Median", "Greatest"]);
        for Headline { name, values, target } in &self.headlines {
            let range = [0, 50, 100].map(|rank| percentile(values.clone(), rank));
            table.row(format!("{name}{}", Finding::new(name.clone(), range[1], *target).verdict()), range);
        }
        print!("\n## Headlines\n\n{table}");
        self.summary = Some(table);
    }

    pub(crate) fn curve(&mut self, curve: Curve) {
        self.curves.push(curve);
    }
}

impl Case {
    fn figures(&self) -> Vec<&'static str> {
        SHOWN.into_iter().filter(|figure| self.contenders.iter().any(|it| !it.values(figure).is_empty())).collect()
    }
}

impl Finding {
    fn new(what: String, value: f64, target: Option<Target>) -> Self {
        let met = target.map(|target| match target {
            Target::AtLeast(least) => value >= least,
            Target::AtMost(most) => value <= most,
        });
        Self { what, value, target, met }
    }

    fn verdict(&self) -> String {
        let outcome = if self.met == Some(true) { "met" } else { "missed" };
        match self.target {
            Some(Target::AtLeast(least)) => format!(" (target: at least {least}, {outcome})"),
            Some(Target::AtMost(most)) => format!(" (target: at most {most}, {outcome})"),
            None => String::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_headline_has_its_range_over_the_runs() {
        let mut report = Report::default();
        for value in [1.3, 0.9, 1.0] {
            report.case_unprinted("Cold", &[]);
            report.headline("Speed", value, Target::AtLeast(1.1));
        }
        report.sum_up_headlines();
        let name = "Cold: Speed (target: at least 1.1, missed)";
        assert_eq!(report.summary.unwrap().rows, [(name.to_owned(), vec![0.9, 1.0, 1.3])]);
    }
}
