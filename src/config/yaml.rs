//! YAML as a tree that keeps each scalar as it was written, and where.
//!
//! Aliases and merge keys are resolved here. Going through serde would stop at the first mistake.

use std::rc::Rc;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use serde_saphyr::granit_parser::{self as granit, ErrorKind, Event, ScalarStyle};

use super::problem::{NO_BREAK_SPACE, Problem, RETYPE_SPACE, Span};

const MAX_DEPTH: usize = 32;
/// Bounds the work of reading a tree with its aliases written out.
const MAX_EXPANDED_MIB: usize = 256;
/// What a node counts toward that bound, besides its text.
const NODE_BYTES: usize = 64;

pub(super) struct Tree {
    pub root: Node,
    /// Where each scalar that is not a key was written, in order.
    pub values: Vec<Span>,
}

#[derive(Clone)]
pub(super) struct Node {
    /// Of a list or a map, only where it starts.
    pub span: Span,
    pub content: Content,
}

#[derive(Clone)]
pub(super) enum Content {
    /// Holds the spelling: `null`, `~` or nothing.
    Null(Arc<str>),
    Scalar(Arc<str>),
    List(Rc<[Node]>),
    /// May repeat a key, unless it was merged in.
    Map(Rc<[Entry]>),
}

#[derive(Clone)]
pub(super) struct Entry {
    pub key: Arc<str>,
    pub key_span: Span,
    pub value: Node,
}

pub(super) fn parse(text: &str) -> Result<Tree, Problem> {
    let mut options = granit::Options::default();
    options.set_emit_comments(false);
    let mut builder = Builder {
        text,
        events: granit::Parser::new_from_str_with_options(text, options),
        anchors: HashMap::default(),
        values: Vec::new(),
        size: 0,
        deepest: 0,
    };
    let root = builder.only_document()?;
    let values = builder.values;
    Ok(Tree { root, values })
}

/// `text` was decoded with replacement characters.
pub(super) fn not_utf8(text: &str) -> Problem {
    let replacement = char::REPLACEMENT_CHARACTER;
    let start = text.find(replacement).unwrap_or(0);
    let span = Span::from(start..start + replacement.len_utf8());
    Problem::new(span, "the file is not UTF-8", "save it as UTF-8")
}

/// The name in `NAME=secret` or `NAME:secret`. YAML takes those for keys; errors hide them as values.
pub(super) fn assigned_name(key: &str) -> Option<&str> {
    let (name, _) = key.split_once(['=', ':'])?;
    let is_route = name.contains(['/', '[']);
    (!is_route).then_some(name)
}

struct Anchored {
    node: Node,
    size: usize,
    height: usize,
}

struct Builder<'a> {
    text: &'a str,
    events: granit::Parser<'a, granit::StrInput<'a>>,
    anchors: HashMap<usize, Anchored>,
    values: Vec<Span>,
    /// Of all nodes so far, with aliases written out.
    size: usize,
    /// The greatest depth within the node being built.
    deepest: usize,
}

impl<'a> Builder<'a> {
    fn only_document(&mut self) -> Result<Node, Problem> {
        let mut root = None;
        loop {
            let (event, span) = self.next()?;
            if matches!(event, Event::StreamEnd) {
                return root.ok_or_else(|| {
                    let fix = "start with `functions: {hello: {run: python3 hello.py}}`";
                    Problem::new(Span::default(), "the file is empty", fix)
                });
            }
            if event.is_node() {
                let node = self.node(event, span, 0)?;
                if !matches!(node.content, Content::Null(_)) && root.replace(node).is_some() {
                    let fix = "remove the `---` above and join the two";
                    return Err(Problem::new(span, "a second YAML document starts here", fix));
                }
            }
        }
    }

    fn next(&mut self) -> Result<(Event<'a>, Span), Problem> {
        match self.events.next() {
            Some(Ok((event, span))) => Ok((event, span.byte_range().unwrap_or_default().into())),
            Some(Err(error)) => Err(self.explain(&error)),
            None => Ok((Event::StreamEnd, Span::default())),
        }
    }

    fn explain(&self, error: &granit::ScanError) -> Problem {
        let start = error.marker().byte_offset().unwrap_or(0);
        let start = self.text.floor_char_boundary(start);
        let line = self.text[..start].rfind('\n').map_or(0, |end| end + 1);
        let mut indent = self.text[line..].chars().take_while(|c| c.is_whitespace());
        let fix = match error.kind() {
            _ if indent.any(|c| c == '\t') => "indent with spaces, not tabs",
            _ if self.text.contains(NO_BREAK_SPACE) => RETYPE_SPACE,
            _ if self.text.trim_start().starts_with("```") => "remove the Markdown fence",
            ErrorKind::UnknownAnchor => {
                "define the anchor with `&name` first, or quote text that starts with `*`"
            }
            _ => {
                "check the indentation and that quotes and brackets are closed; \
                 quote text that holds `: ` or starts with a symbol"
            }
        };
        let span = Span::from(start..self.text.ceil_char_boundary(start + 1));
        Problem::new(span, format!("invalid YAML: {}", error.kind()), fix)
    }

    fn node(&mut self, event: Event<'a>, span: Span, depth: usize) -> Result<Node, Problem> {
        if let Event::Alias(anchor) = event {
            return self.alias(anchor, span, depth);
        }
        if event.tag().is_some_and(|tag| !tag.is_yaml_core_schema_tag("str")) {
            let fix = "quote text that starts with `!`";
            return Err(Problem::new(span, "YAML tags are not supported", fix));
        }
        let anchor = event.anchor_id();
        let (size_before, deepest_before) = (self.size, std::mem::take(&mut self.deepest));
        let text_len = event.scalar().map_or(0, |(text, _)| text.len());
        self.count(NODE_BYTES + text_len, depth, span)?;
        let content = match event {
            Event::SequenceStart(..) => Content::List(self.items(depth + 1)?.into()),
            Event::MappingStart(..) => Content::Map(self.entries(depth + 1)?.into()),
            Event::Scalar(text, style, ..)
                if span.start < span.end || style != ScalarStyle::Plain =>
            {
                self.values.push(span);
                match (style, &*text) {
                    (ScalarStyle::Plain, "~" | "null" | "Null" | "NULL") => {
                        Content::Null(text.into())
                    }
                    _ => Content::Scalar(text.into()),
                }
            }
            _ => Content::Null(Arc::default()),
        };
        let node = Node { span, content };
        if let Some(anchor) = anchor {
            let anchored = Anchored {
                node: node.clone(),
                size: self.size - size_before,
                height: self.deepest - depth,
            };
            self.anchors.insert(anchor, anchored);
        }
        self.deepest = self.deepest.max(deepest_before);
        Ok(node)
    }

    fn alias(&mut self, anchor: usize, span: Span, depth: usize) -> Result<Node, Problem> {
        let Some(Anchored { node, size, height }) = self.anchors.get(&anchor) else {
            let fix = "refer to an anchor that has ended";
            return Err(Problem::new(span, "the alias is inside its own anchor", fix));
        };
        let node = node.clone();
        self.count(*size, depth + height, span)?;
        Ok(node)
    }

    fn count(&mut self, size: usize, depth: usize, span: Span) -> Result<(), Problem> {
        self.size += size;
        self.deepest = self.deepest.max(depth);
        if depth > MAX_DEPTH {
            let message = format!("values nest more than {MAX_DEPTH} deep");
            return Err(Problem::new(span, message, "no key needs more than five levels"));
        }
        if self.size > MAX_EXPANDED_MIB << 20 {
            let message = format!("the file expands to more than {MAX_EXPANDED_MIB} MiB");
            return Err(Problem::new(span, message, "use fewer aliases or values"));
        }
        Ok(())
    }

    /// The next member of the open list or map.
    fn member(&mut self, depth: usize) -> Result<Option<Node>, Problem> {
        let (event, span) = self.next()?;
        event.is_node().then(|| self.node(event, span, depth)).transpose()
    }

    fn items(&mut self, depth: usize) -> Result<Vec<Node>, Problem> {
        std::iter::from_fn(|| self.member(depth).transpose()).collect()
    }

    fn entries(&mut self, depth: usize) -> Result<Vec<Entry>, Problem> {
        let mut entries = Vec::new();
        let mut merged = Vec::new();
        while let Some(Node { span, content }) = self.member(depth)? {
            let (Content::Scalar(key) | Content::Null(key)) = content else {
                let fix = "quote text that starts with `{` or `[`";
                return Err(Problem::new(span, "a key is a list or a map", fix));
            };
            self.values.pop_if(|last| *last == span && assigned_name(&key).is_none());
            let Some(value) = self.member(depth)? else {
                break;
            };
            // YAML reads `{A: b,c}` as two keys, which nobody means.
            let is_bare = value.span.start == value.span.end
                && !self.text[span.end..].trim_start().starts_with(':');
            if is_bare {
                let fix = "write `key: value`, and quote a value that holds `,` or starts with `{`";
                return Err(Problem::new(span, "a key is not followed by `: `", fix));
            }
            let entry = Entry { key, key_span: span, value };
            match (&*entry.key, &entry.value.content) {
                ("<<", Content::List(maps)) => {
                    merged.extend(maps.iter().map(|m| (span, m.clone())))
                }
                ("<<", _) => merged.push((span, entry.value)),
                _ => entries.push(entry),
            }
        }
        merge(entries, &merged)
    }
}

/// Adds the keys of the `merged` maps that are not there yet, as `<<` asks.
fn merge(mut entries: Vec<Entry>, merged: &[(Span, Node)]) -> Result<Vec<Entry>, Problem> {
    if merged.is_empty() {
        return Ok(entries);
    }
    let mut keys: HashSet<_> = entries.iter().map(|entry| entry.key.clone()).collect();
    for (span, node) in merged {
        let Content::Map(map) = &node.content else {
            let fix = "write `<<: *name`, where `&name` marks a map";
            return Err(Problem::new(*span, "`<<` merges only maps", fix));
        };
        entries.extend(map.iter().filter(|entry| keys.insert(entry.key.clone())).cloned());
    }
    Ok(entries)
}
