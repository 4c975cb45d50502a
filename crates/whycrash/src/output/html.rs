//! Documents as one HTML page with no script, which loads nothing.

use std::io::{self, Write};

use super::document::{Block, Document, Item, Span, Tone, printable, spans};

pub(super) fn write(out: &mut dyn Write, document: &Document) -> io::Result<()> {
    write!(
        out,
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{}</title>
<style>
{}</style>
<main>
"#,
        text(&document.title),
        include_str!("page.css")
    )?;
    document.blocks.iter().try_for_each(|block| write_block(out, block))?;
    writeln!(out, "</main>\n</html>")
}

fn write_block(out: &mut dyn Write, block: &Block) -> io::Result<()> {
    match block {
        Block::Title(title) => writeln!(out, "<h2>{}</h2>", prose(title)),
        Block::Verdict { tone, label, text } => {
            let class = match tone {
                Tone::Good => "good",
                Tone::Doubtful => "doubtful",
                Tone::Bad => "bad",
            };
            writeln!(out, r#"<p class="verdict {class}"><b>{}:</b> {}</p>"#, prose(label), prose(text))
        }
        Block::Heading(heading) => writeln!(out, "<h3>{}</h3>", prose(heading)),
        Block::Paragraph(paragraph) => writeln!(out, "<p>{}</p>", prose(paragraph)),
        Block::Bullets(items) => writeln!(out, "<ul>\n{}</ul>", items.iter().map(entry).collect::<String>()),
        Block::Steps(items) => writeln!(out, "<ol>\n{}</ol>", items.iter().map(entry).collect::<String>()),
        Block::Table { header, rows } => {
            let body: String = rows.iter().map(|cells| row("td", cells)).collect();
            writeln!(out, "<div class=\"wide\"><table>\n{}{body}</table></div>", row("th", header))
        }
        Block::Code(lines) => {
            writeln!(out, "<pre>{}</pre>", lines.iter().map(|line| text(line) + "\n").collect::<String>())
        }
        Block::Chart { title, bars, timeline } => {
            let chart = if *timeline { columns(bars) } else { rows(bars) };
            writeln!(out, "<figure><figcaption>{}</figcaption>\n{chart}</figure>", text(title))
        }
        Block::Details { summary, blocks } => {
            writeln!(out, "<details><summary>{}</summary>", text(summary))?;
            blocks.iter().try_for_each(|block| write_block(out, block))?;
            writeln!(out, "</details>")
        }
    }
}

const CHART_WIDTH: f64 = 720.0;

fn share(count: u64, bars: &[(String, u64)]) -> f64 {
    count as f64 / bars.iter().map(|bar| bar.1).max().unwrap_or(0).max(1) as f64
}

fn svg(height: f64, shapes: &str) -> String {
    format!(r#"<svg role="img" viewBox="0 0 {CHART_WIDTH} {height}">{shapes}</svg>"#)
}

fn columns(bars: &[(String, u64)]) -> String {
    let step = (CHART_WIDTH / bars.len().max(1) as f64).min(120.0);
    let mut shapes = String::new();
    for (index, (label, count)) in bars.iter().enumerate() {
        let (x, height) = (index as f64 * step, 100.0 * share(*count, bars));
        let (y, width, label) = (118.0 - height, step * 0.85, text(label));
        shapes += &format!(
            r#"<rect x="{x:.1}" y="{y:.1}" width="{width:.1}" height="{height:.1}"><title>{label}: {count}</title></rect>"#
        );
        if *count > 0 && step >= 18.0 {
            shapes +=
                &format!(r#"<text x="{:.1}" y="{:.1}" text-anchor="middle">{count}</text>"#, x + width / 2.0, y - 4.0);
        }
        if index % (119.0 / step).ceil() as usize == 0 && x + 110.0 <= CHART_WIDTH {
            shapes += &format!(r#"<text x="{x:.1}" y="134">{label}</text>"#);
        }
    }
    svg(140.0, &(shapes + &format!(r#"<line x1="0" x2="{:.1}" y1="118.5" y2="118.5"/>"#, step * bars.len() as f64)))
}

fn rows(bars: &[(String, u64)]) -> String {
    let mut shapes = String::new();
    for (index, (label, count)) in bars.iter().enumerate() {
        let (y, width) = (index * 20, 460.0 * share(*count, bars));
        let label = text(&console::truncate_str(&printable(label), 28, "…"));
        shapes += &format!(r#"<text x="190" y="{}" text-anchor="end">{label}</text>"#, y + 12);
        shapes += &format!(r#"<rect x="200" y="{y}" width="{width:.1}" height="15"/>"#);
        shapes += &format!(r#"<text x="{:.1}" y="{}">{count}</text>"#, width + 206.0, y + 12);
    }
    svg(bars.len() as f64 * 20.0, &shapes)
}

fn row(tag: &str, cells: &[String]) -> String {
    format!("<tr>{}</tr>\n", cells.iter().map(|cell| format!("<{tag}>{}</{tag}>", text(cell))).collect::<String>())
}

fn entry(item: &Item) -> String {
    let link = item.web_link().map(|link| format!(r#" <a href="{0}" rel="noreferrer">{0}</a>"#, text(link)));
    let aside = item.aside.as_deref().map(|aside| format!(" <small>{}</small>", text(aside)));
    format!("<li>{}{}{}</li>\n", prose(&item.text), link.unwrap_or_default(), aside.unwrap_or_default())
}

fn prose(prose: &str) -> String {
    let marked = spans(prose).into_iter().map(|span| match span {
        Span::Words(words) => text(words),
        Span::Code(code) => format!("<code>{}</code>", text(code)),
    });
    marked.collect()
}

fn text(text: &str) -> String {
    html_escape::encode_quoted_attribute(&printable(text)).into_owned()
}
