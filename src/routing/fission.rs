//! The path templates of Fission's HTTP triggers, and their first-match order.
//!
//! Fission matches a template as one regular expression. Here it is cut at its slashes, so that
//! the literal parts can be indexed and the short expressions that remain can be shared.

use std::collections::HashSet;

use super::expression;
use super::template::{self, Lowered, PatternError, Token, Variable};
use crate::model::{Extent, Hole, Methods, Parameter, Pattern, Reach, Shape, Tail};

/// One path that a trigger registers. A prefix without a final slash registers two: one of each
/// [`Anchoring`], under different keys.
#[derive(Clone, Copy, Debug)]
pub struct Trigger<'a> {
    /// Empty takes any host.
    pub host: &'a str,
    /// `None` takes any method, and an empty list none.
    pub methods: Option<&'a [&'a str]>,
    pub template: &'a str,
    pub anchoring: Anchoring,
    /// `creationTimestamp` in Unix seconds. It breaks ties, then the namespace, then the name.
    pub created: i64,
    pub namespace: &'a str,
    pub name: &'a str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Anchoring {
    Exact,
    /// The template with a final slash, which is added if it is missing, and then anything.
    Prefix,
}

/// The pattern is matched against paths as Fission reads them: decoded or not, but never cleaned.
pub fn parse_fission(trigger: &Trigger) -> Result<Pattern, PatternError> {
    let mut tokens = template::tokenize(trigger.template)?;
    let tail = match trigger.anchoring {
        Anchoring::Exact => Tail::Nothing,
        Anchoring::Prefix => {
            tokens.pop_if(|token| matches!(token, Token::Slash));
            Tail::Below
        }
    };
    let lowered = lower(&tokens, tail)?;
    let methods = match trigger.methods {
        Some(names) => template::parse_methods(names.iter().copied())?,
        None => Methods::ANY,
    };
    Ok(Pattern::from(Shape {
        methods,
        host: template::parse_host(trigger.host)?,
        text: lowered.text.into(),
        holes: lowered.holes.into(),
        tail,
        rank: rank(trigger),
    }))
}

fn rank(trigger: &Trigger) -> Box<[u8]> {
    let prefix_len = match trigger.anchoring {
        Anchoring::Exact => 0,
        Anchoring::Prefix => trigger.template.len() + usize::from(!trigger.template.ends_with('/')),
    };
    let class = [trigger.host.is_empty(), prefix_len > 0].map(u8::from);
    let longer_first = (!(prefix_len as u16)).to_be_bytes();
    let older_first = trigger.created.abs_diff(i64::MIN).to_be_bytes();
    let (namespace, name) = (trigger.namespace.as_bytes(), trigger.name.as_bytes());
    let parts: [&[u8]; 6] = [&class, &longer_first, &older_first, namespace, &[0], name];
    parts.concat().into()
}

/// In words, the first part of [`rank`] in which two triggers differ.
pub fn why_fission_outranks(winner: &Pattern, loser: &Pattern) -> &'static str {
    let mut pairs = winner.rank.iter().zip(&loser.rank);
    match pairs.position(|(won, lost)| won != lost) {
        Some(0) => "the winner names the host",
        Some(1) => "an exact path beats a prefix",
        Some(2..4) => "the winner's prefix is longer",
        Some(4..12) => "the winner is older",
        _ => "both are as old, and the winner's name sorts first",
    }
}

fn lower(tokens: &[Token], tail: Tail) -> Result<Lowered, PatternError> {
    let mut lowered = Lowered::default();
    let mut rest = tokens;
    while let Some(token) = rest.first() {
        let taken = match token {
            Token::Slash | Token::Literal(_) => {
                lowered.text.extend(literal(token).bytes());
                1
            }
            Token::Variable(_) => {
                let (run, reach) = next_hole(rest, tail);
                push_hole(&mut lowered, run, reach)?;
                run.len()
            }
        };
        rest = &rest[taken..];
    }
    keep_last_of_each_name(&mut lowered.holes);
    Ok(lowered)
}

/// Each name becomes one header, in which case does not count.
fn keep_last_of_each_name(holes: &mut [Hole]) {
    let mut seen = HashSet::new();
    for hole in holes.iter_mut().rev() {
        let mut parameters = Vec::from(std::mem::take(&mut hole.parameters));
        parameters.reverse();
        parameters.retain(|it| seen.insert(it.name.to_ascii_lowercase()));
        parameters.reverse();
        hole.parameters = parameters.into();
    }
}

/// The tokens that make one hole, given that the first is a variable: those up to the segment's
/// last variable, or, if one of them can take a slash, up to the last segment in which one can.
fn next_hole<'t, 'a>(tokens: &'t [Token<'a>], tail: Tail) -> (&'t [Token<'a>], Reach) {
    let segment_end = |from: usize| {
        let inside = tokens[from..].iter();
        from + inside.take_while(|t| !matches!(t, Token::Slash)).count()
    };
    let spans = |token: &Token| {
        let expression = as_variable(token).and_then(|v| v.expression.as_ref());
        expression.is_some_and(|expression| expression.takes_slash)
    };
    let (last, reach) = if !tokens[..segment_end(0)].iter().any(spans) {
        (0, Reach::Segment)
    } else if tail == Tail::Nothing {
        (tokens.iter().rposition(spans).unwrap_or(0), Reach::Span)
    } else {
        return (tokens, Reach::Rest);
    };
    let run = &tokens[..segment_end(last)];
    let end = run.iter().rposition(|token| as_variable(token).is_some());
    (&run[..=end.unwrap_or(0)], reach)
}

fn push_hole(lowered: &mut Lowered, run: &[Token], reach: Reach) -> Result<(), PatternError> {
    if let [Token::Variable(Variable { name, expression })] = run
        && reach != Reach::Rest
        && expression.as_ref().is_none_or(|e| e.groups == 0)
    {
        return lowered.push_variable(Some(name), expression.as_deref(), reach);
    }

    let parameter =
        |name: &str, group| Parameter { name: name.into(), extent: Extent::Group(group) };
    let mut source = String::from("^");
    let mut parameters = Vec::new();
    let mut group = 1;
    for token in run {
        regex_syntax::escape_into(literal(token), &mut source);
        if let Some(variable) = as_variable(token) {
            let expression = variable.expression.as_deref();
            source.extend(["(", expression.map_or("[^/]+", |e| &e.source), ")"]);
            parameters.push(parameter(variable.name, group));
            group += 1 + expression.map_or(0, |e| e.groups);
        }
    }
    source.push(if reach == Reach::Rest { '/' } else { '$' });
    let test = expression::compile(&source)?;
    let names = test.0.capture_names().enumerate();
    parameters.extend(names.filter_map(|(group, name)| Some(parameter(name?, group))));
    lowered.holes.push(Hole {
        at: lowered.text.len(),
        reach,
        test: Some(test),
        parameters: parameters.into(),
    });
    Ok(())
}

/// Empty for a variable.
fn literal<'a>(token: &Token<'a>) -> &'a str {
    match token {
        Token::Slash => "/",
        Token::Literal(text) => text,
        Token::Variable(_) => "",
    }
}

fn as_variable<'t, 'a>(token: &'t Token<'a>) -> Option<&'t Variable<'a>> {
    match token {
        Token::Variable(variable) => Some(variable),
        Token::Slash | Token::Literal(_) => None,
    }
}
