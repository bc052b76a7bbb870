//! Takes away the lines that k9s, Terraform and other programs draw around text.

use std::borrow::Cow;

const BARS: [char; 3] = ['│', '┃', '║'];

pub fn remove(text: &str) -> Cow<'_, str> {
    if !text.contains(BARS) {
        return text.into();
    }
    let mut plain = String::with_capacity(text.len());
    for line in text.lines() {
        let trimmed = line.trim();
        // The frame's top and bottom, which may hold a title.
        if trimmed.starts_with(|first| ('─'..='╿').contains(&first) && !BARS.contains(&first)) {
            plain.push('\n');
            continue;
        }
        let inside = trimmed.strip_prefix(BARS).map_or(line, |rest| rest.strip_prefix(' ').unwrap_or(rest));
        let padded = inside.trim_end().strip_suffix(BARS).map(|rest| rest.strip_suffix(' ').unwrap_or(rest));
        let inside = padded.unwrap_or(inside);
        plain.push_str(inside.replace(BARS, " ").trim_end());
        // A pane cuts a long line at its edge, even inside a word. A table's widest row reaches the edge too.
        let was_cut = padded.is_some() && !inside.ends_with("  ") && !inside.contains(BARS) && !inside.is_empty();
        match was_cut {
            true if inside.ends_with(' ') => plain.push(' '),
            true => {}
            false => plain.push('\n'),
        }
    }
    plain.into()
}
