//! What the two dialects' parsers share: the `{name:expression}` syntax and its lowering.

use std::rc::Rc;

use super::expression::{self, Analysis};
use super::host::{self, MAX_HOST_BYTES};
use crate::model::{Extent, Hole, Methods, Parameter, Reach};

const MAX_TEMPLATE_BYTES: usize = 4096;

/// Why a route's text is not a pattern.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{problem}; {fix}")]
pub struct PatternError {
    pub problem: String,
    pub fix: String,
}

impl PatternError {
    pub(super) fn new(problem: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { problem: problem.into(), fix: fix.into() }
    }
}

pub(super) enum Token<'a> {
    /// Opens a segment.
    Slash,
    /// Not empty, and without a slash.
    Literal(&'a str),
    Variable(Variable<'a>),
}

pub(super) struct Variable<'a> {
    pub name: &'a str,
    pub expression: Option<Rc<Analysis>>,
}

pub(super) fn tokenize(template: &str) -> Result<Vec<Token<'_>>, PatternError> {
    if template.len() > MAX_TEMPLATE_BYTES {
        return Err(PatternError::new(
            format!("the path is longer than {MAX_TEMPLATE_BYTES} bytes"),
            "match its start only",
        ));
    }
    if !template.starts_with('/') {
        return Err(PatternError::new(
            "the path does not start with `/`",
            "add one, as in `/hello`",
        ));
    }
    let mut tokens = Vec::with_capacity(8);
    let mut rest = template;
    while let Some(first) = rest.bytes().next() {
        let (token, len) = match first {
            b'/' => (Token::Slash, 1),
            b'{' => {
                let close = closing_brace(rest)?;
                (Token::Variable(variable(&rest[1..close])?), close + 1)
            }
            _ => {
                let len = rest.find(['/', '{']).unwrap_or(rest.len());
                (Token::Literal(&rest[..len]), len)
            }
        };
        tokens.push(token);
        rest = &rest[len..];
    }
    Ok(tokens)
}

/// The tokens of each segment.
pub(super) fn segments<'t, 'a>(tokens: &'t [Token<'a>]) -> impl Iterator<Item = &'t [Token<'a>]> {
    tokens.split(|token| matches!(token, Token::Slash)).skip(1)
}

fn closing_brace(text: &str) -> Result<usize, PatternError> {
    let mut depth = 0;
    let close = text.bytes().position(|byte| {
        depth += i32::from(byte == b'{') - i32::from(byte == b'}');
        depth == 0
    });
    close.ok_or_else(|| PatternError::new("a `{` is never closed", "close it, as in `{name}`"))
}

fn variable(inside: &str) -> Result<Variable<'_>, PatternError> {
    let (name, source) = match inside.split_once(':') {
        Some((name, source)) => (name, Some(source)),
        None => (inside, None),
    };
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        return Err(PatternError::new(
            format!("the variable `{{{inside}}}` has no valid name"),
            "name it with letters, digits and `_`, as in `{user_id}` or `{id:[0-9]+}`",
        ));
    }
    let expression = source.map(expression::analyse).transpose()?;
    Ok(Variable { name, expression })
}

/// A pattern's path while it is being lowered.
#[derive(Default)]
pub(super) struct Lowered {
    pub text: Vec<u8>,
    pub holes: Vec<Hole>,
}

impl Lowered {
    /// Adds a hole for one variable, which becomes a parameter if `name` is given.
    pub fn push_variable(
        &mut self,
        name: Option<&str>,
        expression: Option<&Analysis>,
        reach: Reach,
    ) -> Result<(), PatternError> {
        let (prefix, suffix) = expression.map_or((&[][..], &[][..]), |e| (&e.prefix, &e.suffix));
        let test = expression.map(|e| expression::compile(&format!("^(?:{})$", e.core)));
        let parameter = name.map(|name| Parameter {
            name: name.into(),
            extent: Extent::Around { before: prefix.len(), after: suffix.len() },
        });
        self.text.extend(prefix);
        self.holes.push(Hole {
            at: self.text.len(),
            reach,
            test: test.transpose()?,
            parameters: parameter.into_iter().collect(),
        });
        self.text.extend(suffix);
        Ok(())
    }
}

pub(super) fn parse_methods<'a>(
    names: impl IntoIterator<Item = &'a str>,
) -> Result<Methods, PatternError> {
    names.into_iter().try_fold(Methods::NONE, |methods, name| {
        let method = Methods::named(name).ok_or_else(|| {
            PatternError::new(
                format!("`{name}` is not an HTTP method"),
                "use GET, HEAD, POST, PUT, PATCH, DELETE or OPTIONS",
            )
        })?;
        Ok(methods | method)
    })
}

/// Empty for an empty `host`, which takes any.
pub(super) fn parse_host(host: &str) -> Result<Box<[u8]>, PatternError> {
    match host::canonical(host, &mut [0; MAX_HOST_BYTES]) {
        Some(name) if name.is_empty() == host.is_empty() => Ok(name.into()),
        _ => Err(PatternError::new(
            format!("the host's name is empty or longer than {MAX_HOST_BYTES} bytes"),
            "write a name such as `shop.example.com`",
        )),
    }
}
