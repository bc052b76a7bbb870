//! Cuts text into entries: rejoins what a terminal or an editor wrapped, and parts rows whose line ends were lost.

use std::sync::LazyLock;

use regex::Regex;

use crate::text::pattern;

/// More lines than any wrapped message has.
const MAX_LINES: usize = 60;
const USUAL_WIDTHS: [usize; 5] = [80, 100, 120, 132, 160];

/// The type and reason of an event, as every table of kubectl's shows them.
pub const EVENT: &str = r"(?:Normal|Warning)[ \t|]+([A-Z][A-Za-z]+)[ \t|]";
pub const AGE: &str = r"(?:(?:[0-9]+[smhdy]){1,2}|<unknown>|<invalid>)";

pub fn split(text: &str) -> Vec<String> {
    let width = wrapping_width(text);
    let mut groups: Vec<Vec<&str>> = Vec::new();
    let mut previous = "";
    for line in text.lines() {
        match groups.last_mut() {
            // Some editors double every line end.
            _ if line.trim().is_empty() && previous.ends_with(':') && previous.trim().contains(' ') => continue,
            _ if line.trim().is_empty() || line.trim_start().starts_with("```") => {
                previous = "";
                continue;
            }
            Some(group) if group.len() < MAX_LINES && continues(previous, line, width) => group.push(line),
            _ => groups.push(vec![line]),
        }
        previous = line;
    }
    groups.iter().flat_map(|group| rows(join(group, width))).collect()
}

/// The width of the terminal, if lines seem to have been cut at it.
fn wrapping_width(text: &str) -> Option<usize> {
    let widths = || text.lines().map(|line| line.chars().count());
    let widest = widths().max().filter(|widest| *widest >= 40)?;
    // Two short lines are often equally long by chance.
    let needed = if widest > 100 { 2 } else { 3 };
    (USUAL_WIDTHS.contains(&widest) || widths().filter(|width| *width == widest).count() >= needed).then_some(widest)
}

fn continues(previous: &str, line: &str, width: Option<usize>) -> bool {
    static RECORD: LazyLock<Regex> = LazyLock::new(|| {
        let starts = [
            // The prefixes of logs, a prompt, a table's head and a row of `kubectl get pods`.
            r"[IWEF][0-9]{4} |[A-Z][a-z]{2} [ 0-9][0-9] [0-9]{2}:",
            r"\[?[0-9]{4}[-/][0-9]{2}[-/][0-9]{2}[ T][0-9:.,]+Z?\]? ",
            r#"\[?[0-9]{2}:[0-9]{2}:[0-9]{2}|(?:time|ts|level)=|\{"|\[?(?:FATA|ERRO|WARN|INFO|DEBU)"#,
            r"[$#] |NAME(?:SPACE)? |LAST SEEN",
            r"(?:[a-z0-9.-]+ +){1,2}[0-9]+/[0-9]+  ",
            // The fields of `kubectl describe`, and the keys of YAML and JSON that did not parse.
            r#"[ \t]*(?:[A-Z][A-Za-z -]*:(?:  |\t| *$)|(?:Name|Namespace|Image|State|Reason|Message): )"#,
            r"  [a-z0-9-]+: *$",
            r#"[ \t-]+"?(?:name|image|imageID|reason|message|note|state|lastState|waiting|ready|metadata|kind)"?:"#,
        ];
        pattern(&format!(r"^(?:{})|^[ \t]*(?:[^ \t]+[ \t]+){{0,8}}{EVENT}", starts.join("|")))
    });
    static MESSAGE: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"^[ \t]*(?:[Ff]ailed to (?:pull|apply default|inspect image|create pod sandbox)|Back-off ",
            r"|Error(?::| response from| syncing)|Container image|Unable to retrieve|rpc error:",
            r"|Pulling image|Successfully )"
        ))
    });
    let is_full = Some(previous.chars().count()) == width;
    let is_open = previous.trim_end().ends_with([':', ',', '=', '[']) || (is_full && previous.ends_with("  "));
    !previous.is_empty()
        && !(RECORD.is_match(line) && !(is_full && line.trim_end().ends_with(':')))
        && (is_open || !MESSAGE.is_match(line))
}

fn join(lines: &[&str], width: Option<usize>) -> String {
    // A terminal cuts every line at its edge, even inside a word. An editor breaks at a space and drops it.
    let was_cut = lines.iter().rev().skip(1).all(|line| Some(line.chars().count()) == width);
    lines.join(if was_cut { "" } else { " " })
}

/// The entry itself, or its rows if it holds several events.
fn rows(entry: String) -> Vec<String> {
    static ROW: LazyLock<Regex> = LazyLock::new(|| {
        pattern(&format!(r"(?:(?:[a-z][a-z0-9-]{{0,62}}  +)?{AGE}(?: \(x[0-9]+ over {AGE}\))?[ \t]+)?{EVENT}"))
    });
    let mut starts: Vec<usize> = ROW.find_iter(&entry).map(|row| row.start()).collect();
    if starts.len() < 2 {
        return vec![entry];
    }
    starts.insert(0, 0);
    starts.push(entry.len());
    starts.windows(2).map(|row| entry[row[0]..row[1]].to_owned()).collect()
}
