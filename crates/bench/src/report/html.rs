//! The report as one page that needs no other file and runs no script.

use std::fmt::{self, Write};

use super::text::{Escaped, Number};
use super::{Case, Report, Table, charts};

const HEAD: &str = r#"<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>Ringscan benchmark</title>
<style>
:root { color-scheme: light dark }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 72em; margin: 2em auto; padding: 0 1em }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .2em 1em }
dt { font-weight: 600 } dd { margin: 0; white-space: pre-wrap; overflow-wrap: anywhere }
h2 { margin-top: 2em } svg { max-width: 100%; height: auto } .scroll { overflow-x: auto }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums }
th, td { padding: .25em .6em; text-align: right; vertical-align: top; border-bottom: 1px solid #8884 }
th:first-child { text-align: left } small { display: block; opacity: .65; white-space: nowrap }
.missed { color: #d4452c; font-weight: 600 }
</style></head><body>
<h1>Ringscan benchmark</h1>
<p>Each figure is the median of the rounds, with the least and the greatest beneath it. Contenders take turns,
each in its own process, and all their answers agree. Ratios are medians of the ratios within each round.</p>
"#;

impl Report {
    pub(crate) fn html(&self) -> Result<String, fmt::Error> {
        let mut page = format!("{HEAD}<dl>");
        for (name, text) in &self.setup {
            writeln!(page, "<dt>{}</dt><dd>{}</dd>", Escaped(name), Escaped(text))?;
        }
        page.push_str("</dl>");
        if let Some(summary) = &self.summary {
            page.push_str("<h2>Headlines</h2>");
            write_table(&mut page, summary)?;
        }
        for case in &self.cases {
            write_case(&mut page, case)?;
        }
        for curve in &self.curves {
            writeln!(page, "<h2>{}</h2>", Escaped(curve.title))?;
            charts::line(&mut page, curve)?;
        }
        Ok(page + "</body></html>\n")
    }
}

fn write_case(page: &mut String, case: &Case) -> fmt::Result {
    let figures = case.figures();
    let run = case.run.map(|run| format!(" (run {run})")).unwrap_or_default();
    writeln!(page, "<h2>{}{run}</h2>", Escaped(&case.title))?;
    match &case.table {
        Some(table) => write_table(page, table)?,
        None => charts::bars(page, &case.contenders, if figures.contains(&"p95 s") { "p95 s" } else { "seconds" })?,
    }
    page.push_str("<ul>");
    for finding in &case.findings {
        let (class, what) = (if finding.met == Some(false) { "missed" } else { "" }, Escaped(&finding.what));
        writeln!(
            page,
            r#"<li>{what}: <b>{}</b><span class="{class}">{}</span></li>"#,
            Number(finding.value),
            finding.verdict()
        )?;
    }
    page.push_str("</ul>");
    if case.contenders.is_empty() {
        return Ok(());
    }
    writeln!(page, r#"<div class="scroll"><table><tr><th></th><th>{}</th></tr>"#, figures.join("</th><th>"))?;
    for series in &case.contenders {
        write!(page, "<tr><th>{}</th>", Escaped(&series.name))?;
        for figure in &figures {
            let (median, (least, most)) = (Number(series.median(figure)), series.spread(figure));
            let spread = if least < most { format!("{}–{}", Number(least), Number(most)) } else { String::new() };
            write!(page, "<td>{median}<small>{spread}</small></td>")?;
        }
        page.push_str("</tr>\n");
    }
    page.write_str("</table></div>\n")
}

fn write_table(page: &mut String, table: &Table) -> fmt::Result {
    page.push_str(r#"<div class="scroll"><table><tr>"#);
    for heading in &table.headings {
        write!(page, "<th>{}</th>", Escaped(heading))?;
    }
    for (name, values) in &table.rows {
        write!(page, "</tr>\n<tr><th>{}</th>", Escaped(name))?;
        for &value in values {
            write!(page, "<td>{}</td>", Number(value))?;
        }
    }
    page.write_str("</tr></table></div>\n")
}
