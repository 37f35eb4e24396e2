//! How the reply to a replay differs from the recorded one.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use similar::TextDiff;

use super::{Extent, Message, Reply};

/// Headers that differ on every reply.
const VOLATILE: &[&str] =
    &["date", "server-timing", "traceparent", "x-fission-request-id", "x-request-id"];
/// After this long, the diff of a body is still right but no longer the shortest.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Diff {
    /// Nothing that was compared differs.
    pub same: bool,
    /// The recorded and the new, if they differ.
    pub status: Option<[u16; 2]>,
    pub headers: Vec<HeaderDiff>,
    pub body: Option<BodyDiff>,
    /// A body is not whole, so only its beginning was compared.
    pub partial: bool,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct HeaderDiff {
    pub name: String,
    pub recorded: Vec<String>,
    pub replayed: Vec<String>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BodyDiff {
    /// The sizes of the recorded and the new.
    pub sizes: [usize; 2],
    pub first_difference: usize,
    /// A unified diff, unless a body is not text.
    pub lines: Option<String>,
}

impl Diff {
    /// `recorded` is `None` for a client that left before its reply.
    pub fn between(recorded: Option<&Reply>, replayed: &Reply) -> Self {
        let messages = [recorded.map(|it| &it.message), Some(&replayed.message)];
        let statuses = [recorded.map_or(499, |it| it.status), replayed.status];
        let status = (statuses[0] != statuses[1]).then_some(statuses);
        let (headers, body) = (headers(messages), body(messages));
        Self {
            same: status.is_none() && headers.is_empty() && body.is_none() && !broke_off(messages),
            status,
            headers,
            body,
            partial: messages.iter().flatten().any(|it| it.extent != Extent::Whole),
        }
    }
}

/// Both replies are cut at the same size, so one that was whole before should be whole again.
fn broke_off(messages: [Option<&Message>; 2]) -> bool {
    messages.map(|it| it.map(|it| it.extent)) == [Some(Extent::Whole), Some(Extent::Cut)]
}

fn headers(messages: [Option<&Message>; 2]) -> Vec<HeaderDiff> {
    let mut by_name = BTreeMap::<_, [Vec<String>; 2]>::new();
    for (side, message) in messages.iter().enumerate() {
        for header in message.iter().flat_map(|it| &it.headers) {
            by_name.entry(header.name.to_ascii_lowercase()).or_default()[side]
                .push(header.text().into_owned());
        }
    }
    by_name
        .into_iter()
        .filter(|(name, [old, new])| old != new && !VOLATILE.contains(&&**name))
        .map(|(name, [recorded, replayed])| HeaderDiff { name, recorded, replayed })
        .collect()
}

fn body(messages: [Option<&Message>; 2]) -> Option<BodyDiff> {
    let contents = messages.map(|it| it.map(Message::content).unwrap_or_default());
    let is_cut = |side: &usize| messages[*side].is_some_and(|it| it.extent != Extent::Whole);
    let known = (0..2).filter(is_cut).map(|side| contents[side].len()).min();
    let known = known.filter(|_| !broke_off(messages));
    let [old, new] =
        [0, 1].map(|side| &contents[side][..contents[side].len().min(known.unwrap_or(usize::MAX))]);
    if old == new {
        return None;
    }
    // JSON is mostly one line, so it is laid out first, unless the layout is all that differs.
    let texts = laid_out(old).zip(laid_out(new)).filter(|(old, new)| old != new);
    let texts = texts.or_else(|| text(old).zip(text(new)));
    Some(BodyDiff {
        sizes: contents.each_ref().map(|it| it.len()),
        first_difference: old.iter().zip(new).take_while(|(old, new)| old == new).count(),
        lines: texts.map(|(old, new)| {
            let diff = TextDiff::configure().timeout(PATIENCE).diff_lines(&old, &new);
            diff.unified_diff()
                .missing_newline_hint(old.ends_with('\n') != new.ends_with('\n'))
                .to_string()
        }),
    })
}

fn laid_out(json: &[u8]) -> Option<String> {
    let value: serde_json::Value = serde_json::from_slice(json).ok()?;
    Some(format!("{value:#}\n"))
}

fn text(bytes: &[u8]) -> Option<String> {
    String::from_utf8(bytes.to_vec()).ok().filter(|text| !text.contains('\0'))
}
