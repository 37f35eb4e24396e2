//! The results as one SVG bar chart: each contender's lead over nginx, row by row.

use crate::{contender::Kind, report::Outcome};

const WIDTH: usize = 760;
const MARGIN: usize = 16;
const LINE: usize = 17;
const BARS_START: f64 = 130.0;
const BARS_WIDTH: f64 = 540.0;
/// A longer bar is cut here, so that one outlier does not flatten the rest. Its label stays true.
const MAX_LEAD: f64 = 3.0;

pub fn draw(outcomes: &[Outcome]) -> String {
    let x = |lead: f64| BARS_START + lead.clamp(0.0, MAX_LEAD) / MAX_LEAD * BARS_WIDTH;
    let mut y = MARGIN + LINE;
    let mut shapes = heading(y, "How many times better than nginx, on one core");
    for outcome in outcomes {
        let Some(nginx) = outcome.of(Kind::Nginx) else {
            continue;
        };
        y += 2 * LINE;
        shapes += &heading(y, &format!("{} ({})", outcome.row.title, outcome.row.workload.unit()));
        let top = y + 4;
        for series in &outcome.series {
            y += LINE;
            let lead = series.lead_over(nginx);
            shapes += &format!(
                "<text x='{MARGIN}' y='{y}'>{name}</text>\
                 <rect x='{BARS_START}' y='{top}' width='{width:.1}' height='13' fill='{colour}'/>\
                 <text x='{label:.1}' y='{y}'>{lead:.2}x</text>\n",
                name = series.contender,
                top = y - 11,
                width = x(lead) - BARS_START,
                colour = colour(series.contender.kind),
                label = x(lead.max(1.0)) + 6.0,
            );
        }
        shapes += &format!(
            "<path d='M{} {top}V{}' stroke='#24292f' stroke-dasharray='2'/>\n",
            x(1.0),
            y + 4
        );
    }
    let height = y + MARGIN;
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{height}' \
         viewBox='0 0 {WIDTH} {height}' font-family='sans-serif' font-size='12' fill='#24292f'>\n\
         <rect width='100%' height='100%' fill='white'/>\n{shapes}</svg>\n"
    )
}

fn heading(y: usize, text: &str) -> String {
    let text = text.replace('&', "&amp;").replace('<', "&lt;");
    format!("<text x='{MARGIN}' y='{y}' font-weight='bold'>{text}</text>\n")
}

fn colour(kind: Kind) -> &'static str {
    match kind {
        _ if kind.is_fngate() => "#0969da",
        Kind::Relay | Kind::RelayUnix => "#d0d7de",
        _ => "#6e7781",
    }
}
