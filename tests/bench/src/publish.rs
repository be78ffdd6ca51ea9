//! Writes a run's results into the manual: a table for each part, and the chart.

use std::fs;

use anyhow::{Context, Result};
use serde_json::{Map, Value};
use tombolo_lab::layout::repository;

use crate::{PARTS, Row, chart, table};

const PAGE: &str = "docs/performance.md";
const CHART: &str = "docs/performance.svg";
/// The rows of each part. A run of some parts keeps those of the others.
const RESULTS: &str = "docs/performance.json";

pub fn publish(results: &[(&str, Vec<Row>)]) -> Result<()> {
    let mut stored = stored()?;
    stored.retain(|name, _| PARTS.iter().any(|part| part.name == name));
    for (part, rows) in results {
        stored.insert((*part).to_owned(), serde_json::to_value(rows)?);
    }
    let (page, chart) = render(&stored)?;
    for (path, content) in [(RESULTS, serde_json::to_string_pretty(&stored)? + "\n"), (PAGE, page), (CHART, chart)] {
        fs::write(repository(path), content).with_context(|| format!("writing {path}"))?;
        eprintln!("wrote {path}");
    }
    Ok(())
}

fn read(path: &str) -> Result<String> {
    fs::read_to_string(repository(path)).with_context(|| format!("reading {path}"))
}

fn stored() -> Result<Map<String, Value>> {
    serde_json::from_str(&read(RESULTS)?).with_context(|| format!("reading {RESULTS}"))
}

/// The page and the chart.
fn render(stored: &Map<String, Value>) -> Result<(String, String)> {
    let (mut page, mut all) = (read(PAGE)?, Vec::new());
    for (part, rows) in PARTS.iter().filter_map(|part| Some((part.name, stored.get(part.name)?))) {
        let rows: Vec<Row> = serde_json::from_value(rows.clone())?;
        page = with_table(&page, part, &rows)?;
        all.extend(rows);
    }
    Ok((page, chart::render(&all)))
}

fn with_table(page: &str, part: &str, rows: &[Row]) -> Result<String> {
    let (start, end) = (format!("<!-- bench:{part} -->\n"), "<!-- /bench -->");
    let around = page.split_once(&start).and_then(|(before, rest)| Some((before, rest.split_once(end)?.1)));
    let (before, after) = around.with_context(|| format!("{PAGE} needs the lines {} and {end}", start.trim()))?;
    Ok(format!("{before}{start}\n{}\n{end}{after}", table::render(rows)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_shows_the_stored_results() {
        let (page, chart) = render(&stored().unwrap()).unwrap();
        assert!(page == read(PAGE).unwrap(), "a table in {PAGE} was edited: run cargo xtask bench --publish");
        assert!(chart == read(CHART).unwrap(), "{CHART} is out of date: run cargo xtask bench --publish");
    }

    #[test]
    fn the_manual_has_a_place_for_each_part() {
        PARTS.iter().for_each(|part| _ = with_table(&read(PAGE).unwrap(), part.name, &[]).unwrap());
    }

    #[test]
    fn only_the_parts_own_table_is_replaced() {
        let page = "<!-- bench:a -->\nfirst\n<!-- /bench -->\n<!-- bench:b -->\nsecond\n<!-- /bench -->\nend";
        let page = with_table(page, "b", &[Row::new("new", "s", 1.0)]).unwrap();
        assert_eq!(["first", "second", "| new", "end"].map(|text| page.contains(text)), [true, false, true, true]);
        assert!(with_table(&page, "c", &[]).unwrap_err().to_string().contains("<!-- bench:c -->"));
    }
}
