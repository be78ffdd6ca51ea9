//! A pair of bars for each row that has a goal and a peer.

use crate::Row;
use crate::table::figure;

const WIDTH: usize = 930;
const ROW_HEIGHT: usize = 50;
const BARS_AT: f64 = 410.0;
const LONGEST_BAR: f64 = 270.0;

/// The chart has its own background, so it reads the same on any page. It follows the reader's colour scheme.
const STYLE: &str = "
  text { font: 13px system-ui, sans-serif; fill: #1f2328 }
  .page { fill: #ffffff } .ours { fill: #0969da } .peer { fill: #afb8c1 } .note { fill: #59636e }
  @media (prefers-color-scheme: dark) {
    text { fill: #f0f6fc }
    .page { fill: #0d1117 } .ours { fill: #4493f8 } .peer { fill: #59636e } .note { fill: #9198a1 }
  }
";

pub fn render(rows: &[Row]) -> String {
    let pairs: Vec<_> = rows.iter().filter_map(pair).collect();
    let height = pairs.len() * ROW_HEIGHT + 16;
    let placed = |(index, pair)| format!("<g transform='translate(0 {})'>\n{pair}</g>\n", 14 + index * ROW_HEIGHT);
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{height}' viewBox='0 0 {WIDTH} {height}'>\n\
         <title>tombolo beside its peers</title>\n<style>{STYLE}</style>\n\
         <rect class='page' width='100%' height='100%' rx='6'/>\n{}</svg>\n",
        pairs.iter().enumerate().map(placed).collect::<String>()
    )
}

fn pair(row: &Row) -> Option<String> {
    let (peer, peer_name, ratio) = (row.peer?, row.peer_name.as_ref()?, row.ratio?);
    let better = if row.goal.as_ref()?.starts_with('≥') { "more" } else { "less" };
    let bar = |class: &str, y: usize, value: f64, name: &str| {
        let length = value / row.ours.max(peer) * LONGEST_BAR;
        format!(
            "<rect class='{class}' x='{BARS_AT}' y='{y}' width='{length:.0}' height='15' rx='2'/>\
             <text x='{:.0}' y='{}'>{} {}</text>\n",
            BARS_AT + length + 6.0,
            y + 12,
            figure(value),
            escape(name)
        )
    };
    Some(format!(
        "<text x='14' y='12'>{}</text><text class='note' x='14' y='30'>{}, {better} is better</text>\n{}{}",
        escape(&row.row),
        escape(&row.unit),
        bar("ours", 0, row.ours, &format!("tombolo ({ratio:.2}×)")),
        bar("peer", 18, peer, peer_name),
    ))
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}
