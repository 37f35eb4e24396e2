//! The regular expressions in patterns: RE2's syntax, run by the `regex` crate.
//!
//! Large configs repeat a few expressions many times, so each thread remembers its recent work.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::thread::LocalKey;

use foldhash::HashMap;
use regex::bytes::RegexBuilder;
use regex_syntax::hir::{Class, Hir, HirKind};

use super::PatternError;
use crate::model::Expression;

/// Bounds both a compiled expression and each worker's cache for it.
const MAX_COMPILED_BYTES: usize = 1 << 20;
const MAX_NESTING: u32 = 50;
/// A thread that has remembered this many results forgets them all.
const MAX_REMEMBERED: usize = 1024;

type Memo<T> = RefCell<HashMap<Box<str>, T>>;

thread_local! {
    static ANALYSED: Memo<Rc<Analysis>> = Memo::default();
    static COMPILED: Memo<Arc<Expression>> = Memo::default();
}

/// What lowering needs to know of one variable's expression.
pub(super) struct Analysis {
    /// The whole of it, in the `regex` crate's syntax.
    pub source: String,
    /// The same in three parts. The literal ends go to the pattern's text, which is indexed.
    pub prefix: Vec<u8>,
    pub core: String,
    pub suffix: Vec<u8>,
    pub groups: usize,
    pub takes_slash: bool,
}

pub(super) fn analyse(re2: &str) -> Result<Rc<Analysis>, PatternError> {
    remember(&ANALYSED, re2, || {
        let source = translate(re2);
        let mut parser = regex_syntax::ParserBuilder::new();
        let parser = parser.nest_limit(MAX_NESTING).octal(true);
        let hir = parser.build().parse(&source).map_err(|error| {
            let cause = match error {
                regex_syntax::Error::Parse(error) => error.kind().to_string(),
                regex_syntax::Error::Translate(error) => error.kind().to_string(),
                other => other.to_string(),
            };
            PatternError::new(
                format!("`{re2}` is not a regular expression: {cause}"),
                "use RE2's syntax, as in `{id:[0-9]+}`",
            )
        })?;
        let (prefix, core, suffix) = split_literal_ends(&hir);
        Ok(Rc::new(Analysis {
            core: core.map_or_else(|| source.clone(), |core| core.to_string()),
            source,
            prefix,
            suffix,
            groups: hir.properties().explicit_captures_len(),
            takes_slash: takes_slash(&hir),
        }))
    })
}

pub(super) fn compile(source: &str) -> Result<Arc<Expression>, PatternError> {
    remember(&COMPILED, source, || {
        let regex = RegexBuilder::new(source)
            .octal(true)
            .size_limit(MAX_COMPILED_BYTES)
            .dfa_size_limit(MAX_COMPILED_BYTES)
            .build();
        match regex {
            Ok(regex) => Ok(Arc::new(Expression(regex))),
            Err(regex::Error::CompiledTooBig(_)) => Err(PatternError::new(
                "a regular expression compiles to more than 1 MiB",
                "repeat less: write `+` in place of a large count",
            )),
            Err(_) => Err(PatternError::new(
                "the regular expressions cannot be joined into one",
                "give each named group its own name",
            )),
        }
    })
}

fn remember<T: Clone>(
    memo: &'static LocalKey<Memo<T>>,
    key: &str,
    make: impl FnOnce() -> Result<T, PatternError>,
) -> Result<T, PatternError> {
    memo.with_borrow_mut(|memo| {
        if let Some(known) = memo.get(key) {
            return Ok(known.clone());
        }
        let made = make()?;
        if memo.len() >= MAX_REMEMBERED {
            memo.clear();
        }
        memo.insert(key.into(), made.clone());
        Ok(made)
    })
}

/// The literal start, the middle if it is less than the whole, and the literal end.
fn split_literal_ends(hir: &Hir) -> (Vec<u8>, Option<Hir>, Vec<u8>) {
    let parts = match hir.kind() {
        // An anchor or word boundary would lose sight of its neighbours.
        HirKind::Concat(parts) if hir.properties().look_set().is_empty() => parts.as_slice(),
        HirKind::Literal(_) => std::slice::from_ref(hir),
        _ => return (Vec::new(), None, Vec::new()),
    };
    let literal = |part: Option<&Hir>| match part.map(Hir::kind) {
        Some(HirKind::Literal(literal)) => literal.0.to_vec(),
        _ => Vec::new(),
    };
    let prefix = literal(parts.first());
    let parts = &parts[usize::from(!prefix.is_empty())..];
    let suffix = literal(parts.last());
    let parts = &parts[..parts.len() - usize::from(!suffix.is_empty())];
    // Printing loses the grouping of a repeated repetition: `(?:a+)?` would come back as `a+?`.
    if parts.iter().any(repeats_a_repetition) {
        return (Vec::new(), None, Vec::new());
    }
    (prefix, Some(Hir::concat(parts.to_vec())), suffix)
}

fn repeats_a_repetition(hir: &Hir) -> bool {
    let repeats = |hir: &Hir| matches!(hir.kind(), HirKind::Repetition(_));
    let mut inner = hir.kind().subs().iter();
    inner.any(|sub| (repeats(hir) && repeats(sub)) || repeats_a_repetition(sub))
}

fn takes_slash(hir: &Hir) -> bool {
    match hir.kind() {
        HirKind::Literal(literal) => literal.0.contains(&b'/'),
        HirKind::Class(Class::Unicode(class)) => {
            class.iter().any(|r| (r.start()..=r.end()).contains(&'/'))
        }
        HirKind::Class(Class::Bytes(class)) => {
            class.iter().any(|r| (r.start()..=r.end()).contains(&b'/'))
        }
        other => other.subs().iter().any(takes_slash),
    }
}

/// Respells what the two syntaxes read differently. In RE2, `\d`, `\s`, `\w` and `\b` are ASCII,
/// `\Q…\E` quotes, classes neither nest nor have operators, and a stray brace is a literal.
fn translate(re2: &str) -> String {
    let mut out = String::with_capacity(re2.len());
    let mut rest = re2;
    while !rest.is_empty() {
        rest = if let Some(quoted) = rest.strip_prefix(r"\Q") {
            let (literal, after) = quoted.split_once(r"\E").unwrap_or((quoted, ""));
            regex_syntax::escape_into(literal, &mut out);
            after
        } else if rest.starts_with('[') {
            translate_class(rest, &mut out)
        } else if rest.starts_with('{') && !starts_with_count(rest) {
            out.push_str(r"\{");
            &rest[1..]
        } else {
            translate_atom(rest, &mut out)
        };
    }
    out
}

/// Whether `text` starts with `{n}`, `{n,}` or `{n,m}`.
fn starts_with_count(text: &str) -> bool {
    let digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    text[1..].split_once('}').is_some_and(|(count, _)| {
        let (least, most) = count.split_once(',').unwrap_or((count, ""));
        !least.is_empty() && digits(least) && digits(most)
    })
}

/// Translates the class that `text` starts with, and returns what follows it.
fn translate_class<'a>(text: &'a str, out: &mut String) -> &'a str {
    let (opening, members) = text.split_at(if text.starts_with("[^") { 2 } else { 1 });
    out.push_str(opening);
    let mut rest = members;
    while !rest.is_empty() {
        if rest.len() < members.len() && rest.starts_with(']') {
            out.push(']');
            return &rest[1..];
        }
        if let Some(end) = rest.strip_prefix("[:").and_then(|name| name.find(":]")) {
            let (named, after) = rest.split_at(end + "[::]".len());
            out.push_str(named);
            rest = after;
            continue;
        }
        let is_set = matches!(
            rest.as_bytes(),
            [b'\\', b'd' | b'D' | b's' | b'S' | b'w' | b'W' | b'p' | b'P', ..]
        );
        rest = translate_member(rest, out);
        if !is_set
            && let Some(upper) = rest.strip_prefix('-')
            && !matches!(upper.as_bytes(), [] | [b']', ..])
        {
            out.push('-');
            rest = translate_member(upper, out);
        }
    }
    rest
}

fn translate_member<'a>(text: &'a str, out: &mut String) -> &'a str {
    if text.starts_with(['[', ']', '&', '~', '-']) {
        out.push('\\');
    }
    translate_atom(text, out)
}

/// Translates the character or escape that `text` starts with, and returns what follows it.
fn translate_atom<'a>(text: &'a str, out: &mut String) -> &'a str {
    let characters = |count| {
        let next = text.char_indices().nth(count);
        next.map_or(text.len(), |(offset, _)| offset)
    };
    let len = match text.as_bytes() {
        [b'\\', b'p' | b'P' | b'x', b'{', ..] => text.find('}').map_or(text.len(), |end| end + 1),
        [b'\\', b'p' | b'P', ..] => characters(3),
        [b'\\', ..] => characters(2),
        _ => characters(1),
    };
    let (atom, rest) = text.split_at(len);
    out.push_str(match atom {
        r"\d" => "[0-9]",
        r"\D" => "[^0-9]",
        r"\s" => r"[\t\n\f\r ]",
        r"\S" => r"[^\t\n\f\r ]",
        r"\w" => "[0-9A-Za-z_]",
        r"\W" => "[^0-9A-Za-z_]",
        r"\b" => r"(?-u:\b)",
        r"\B" => r"(?-u:\B)",
        r"\<" => "<",
        r"\>" => ">",
        other => other,
    });
    rest
}
