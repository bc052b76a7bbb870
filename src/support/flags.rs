//! Parsers for the values of flags.

use std::num::NonZeroUsize;
use std::time::Duration;

use ipnet::IpNet;
use jiff::{Span, SpanRelativeTo};

const MAX_DURATION: Duration = Duration::from_secs(366 * 86_400);

/// Such as `90s`, `1h30m` or `7d`.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let span = text.parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    let duration = span.ok().and_then(|duration| Duration::try_from(duration).ok());
    duration
        .filter(|duration| *duration <= MAX_DURATION)
        .ok_or("expected a duration of up to a year, such as 90s, 1h30m or 7d")
}

/// A duration that paces a loop.
pub fn interval(text: &str) -> Result<Duration, &'static str> {
    Some(duration(text)?).filter(|interval| interval.as_secs() >= 1).ok_or("expected at least 1s")
}

pub fn count(text: &str) -> Result<NonZeroUsize, &'static str> {
    text.parse().map_err(|_| "expected a number from 1 up")
}

pub fn range(text: &str) -> Result<IpNet, &'static str> {
    text.parse().map_err(|_| "expected a range such as 10.0.0.0/8; one address is 10.0.0.1/32")
}

pub fn namespaced_name(text: &str) -> Result<(String, String), &'static str> {
    let parts = text.split_once('/').filter(|(namespace, name)| !namespace.is_empty() && !name.is_empty());
    parts.map(|(namespace, name)| (namespace.to_owned(), name.to_owned())).ok_or("expected NAMESPACE/NAME")
}

pub fn name(text: &str) -> Result<String, &'static str> {
    crate::text::is_object_name(text)
        .then(|| text.to_owned())
        .ok_or("expected a Kubernetes name: lower-case letters, digits and hyphens")
}

pub fn name_pattern(text: &str) -> Result<String, &'static str> {
    name(&text.replace('*', "x")).map(|_| text.to_owned())
}
