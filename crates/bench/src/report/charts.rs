//! Bar and line charts, as SVG.

use std::fmt::{self, Write};

use super::Curve;
use super::text::{Escaped, Number};
use crate::series::Series;

const OURS: &str = "#1f8a70";
const OTHERS: &str = "#8b93a1";
const WIDTH: f64 = 760.0;

fn open(svg: &mut String, height: f64, label: &str) -> fmt::Result {
    write!(
        svg,
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" "#
    )?;
    writeln!(
        svg,
        r#"role="img" aria-label="{}" font-family="sans-serif" font-size="13" fill="currentColor">"#,
        Escaped(label)
    )
}

/// Medians, with a whisker from the least to the greatest.
pub(super) fn bars(svg: &mut String, contenders: &[Series], figure: &str) -> fmt::Result {
    const LEFT: f64 = 290.0;
    let scale = (WIDTH - LEFT - 100.0) / contenders.iter().map(|it| it.spread(figure).1).fold(1e-9, f64::max);
    let unit = if figure == "seconds" { "s" } else { "s, p95" };
    open(svg, 24.0 * contenders.len() as f64, figure)?;
    for (series, y) in contenders.iter().zip((0..).step_by(24)) {
        let (median, (least, most)) = (series.median(figure), series.spread(figure));
        let colour = if series.name.starts_with("Ringscan") { OURS } else { OTHERS };
        let (from, to, middle, base) = (LEFT + least * scale, LEFT + most * scale, y + 12, y + 17);
        write!(svg, r#"<text x="{}" y="{base}" text-anchor="end">{}</text>"#, LEFT - 8.0, Escaped(&series.name))?;
        write!(svg, r#"<rect x="{LEFT}" y="{}" width="{:.1}" height="18" fill="{colour}"/>"#, y + 3, median * scale)?;
        write!(svg, r#"<path d="M{from:.1} {middle}H{to:.1}" stroke="currentColor"/>"#)?;
        writeln!(svg, r#"<text x="{:.1}" y="{base}">{} {unit}</text>"#, to + 6.0, Number(median))?;
    }
    svg.write_str("</svg>\n")
}

pub(super) fn line(svg: &mut String, curve: &Curve) -> fmt::Result {
    let (left, right, top, bottom) = (60.0, WIDTH - 20.0, 30.0, 250.0);
    let (x_max, y_max) =
        curve.points.iter().fold((1e-9_f64, 1e-9_f64), |max, point| (max.0.max(point.0), max.1.max(point.1)));
    let (x_ticks, y_ticks) = (ticks(x_max), ticks(y_max));
    let x = |value: f64| left + (right - left) * value / x_ticks[x_ticks.len() - 1];
    let y = |value: f64| bottom - (bottom - top) * value / y_ticks[y_ticks.len() - 1];
    open(svg, 296.0, curve.title)?;
    for &tick in &y_ticks {
        write!(svg, r#"<path d="M{left} {:.1}H{right}" stroke="{OTHERS}" opacity=".4"/>"#, y(tick))?;
        writeln!(svg, r#"<text x="{}" y="{:.1}" text-anchor="end">{}</text>"#, left - 8.0, y(tick) + 4.0, tick as f32)?;
    }
    for &tick in &x_ticks {
        writeln!(svg, r#"<text x="{:.1}" y="270" text-anchor="middle">{}</text>"#, x(tick), tick as f32)?;
    }
    write!(
        svg,
        r#"<text x="{left}" y="16">{}</text><text x="{right}" y="290" text-anchor="end">{}</text>"#,
        curve.y, curve.x
    )?;
    let points: Vec<_> = curve.points.iter().map(|point| format!("{:.1},{:.1}", x(point.0), y(point.1))).collect();
    writeln!(svg, r#"<polyline points="{}" fill="none" stroke="{OURS}" stroke-width="2"/>"#, points.join(" "))?;
    for point in curve.points.iter().filter(|_| curve.points.len() < 20) {
        write!(svg, r#"<circle cx="{:.1}" cy="{:.1}" r="4" fill="{OURS}"/>"#, x(point.0), y(point.1))?;
    }
    svg.write_str("</svg>\n")
}

/// Round numbers from zero to `max` or a little past it.
fn ticks(max: f64) -> Vec<f64> {
    let power = 10_f64.powf((max / 6.0).log10().floor());
    let step =
        [1.0, 2.0, 5.0].into_iter().map(|digit| digit * power).find(|step| max / step <= 6.0).unwrap_or(10.0 * power);
    (0..=(max / step).ceil() as u32).map(|at| f64::from(at) * step).collect()
}
