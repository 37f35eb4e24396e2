//! Routes as `fngate.yaml` writes them: `[METHOD[,METHOD] ][HOST]/PATH`.

use std::net::Ipv6Addr;

use super::template::{self, Lowered, PatternError, Token, Variable};
use super::{BadPath, host, normalize};
use crate::model::{Methods, Pattern, Reach, Shape, Tail};

/// How one segment adds to a rank. The most specific comes first.
enum Specificity {
    Literal,
    Constrained,
    Variable,
    End,
    Subtree,
}

/// Parses a route such as `GET,POST shop.example.com/items/{id:[0-9]+}/*`.
///
/// The pattern is matched against paths that went through [`normalize`].
pub fn parse_native(route: &str) -> Result<Pattern, PatternError> {
    let route = route.trim();
    let Some(slash) = route.find('/') else {
        return Err(PatternError::new(
            "the route has no path",
            "write `/hello` for one path, `/*` for all, or `example.com/*` for a whole host",
        ));
    };
    let (front, path) = route.split_at(slash);
    let (methods, host) = front.rsplit_once([' ', '\t']).unwrap_or(("", front));
    let methods = parse_methods(methods)?;
    check_host(host, path)?;

    let tokens = template::tokenize(path)?;
    tokens.iter().try_for_each(check_expression)?;
    let mut segments = template::segments(&tokens).peekable();
    let mut lowered = Lowered::default();
    let mut rank = vec![u8::from(host.is_empty())];
    let mut tail = Tail::Nothing;
    while let Some(segment) = segments.next() {
        let is_last = segments.peek().is_none();
        if is_last && matches!(segment, [Token::Literal("*")]) {
            tail = Tail::Subtree;
        } else if is_last || !segment.is_empty() {
            rank.push(push_segment(&mut lowered, segment)? as u8);
        }
    }
    rank.push(match tail {
        Tail::Nothing => Specificity::End,
        Tail::Subtree | Tail::Below => Specificity::Subtree,
    } as u8);
    // Named methods come before an implied HEAD, and that before any method.
    rank.push(
        u8::from(methods.overlaps(Methods::IMPLIED_HEAD)) + u8::from(methods == Methods::ANY),
    );

    Ok(Pattern::from(Shape {
        methods,
        host: template::parse_host(host)?,
        text: lowered.text.into(),
        holes: lowered.holes.into(),
        tail,
        rank: rank.into(),
    }))
}

/// In words, the first thing in which the ranks of two routes for one request differ.
pub fn why_native_outranks(winner: &Pattern, loser: &Pattern) -> String {
    // In the order of `Specificity`.
    const KINDS: [&str; 5] =
        ["literal text", "a constrained variable", "a variable", "the path's end", "`/*`"];
    let mut pairs = winner.rank.iter().zip(&loser.rank).enumerate();
    match pairs.find(|(_, (won, lost))| won != lost) {
        Some((0, _)) => "the winner names the host".to_owned(),
        Some((segment, (&won, &lost))) if segment + 1 < winner.rank.len() => {
            let [won, lost] = [won, lost].map(|kind| KINDS[usize::from(kind)]);
            format!("at segment {segment}, {won} beats {lost}")
        }
        Some(_) => "the winner names the method".to_owned(),
        None => "both are as specific, and the winner's text sorts first".to_owned(),
    }
}

fn parse_methods(list: &str) -> Result<Methods, PatternError> {
    if list.is_empty() {
        return Ok(Methods::ANY);
    }
    let names = list.split([',', ' ', '\t']).filter(|name| !name.is_empty());
    let problem = match template::parse_methods(names) {
        Ok(Methods::NONE) => format!("`{list}` names no method"),
        Ok(named) if named.overlaps(Methods::GET) && !named.overlaps(Methods::HEAD) => {
            return Ok(named | Methods::IMPLIED_HEAD);
        }
        Ok(named) => return Ok(named),
        Err(error) => error.problem,
    };
    Err(PatternError::new(
        problem,
        "write methods as in `GET,POST /path`, or leave them out to take all",
    ))
}

fn check_expression(token: &Token) -> Result<(), PatternError> {
    match token {
        Token::Variable(Variable { name, expression: Some(expression) })
            if expression.source.is_empty() =>
        {
            Err(PatternError::new(
                format!("the variable `{{{name}:}}` has an empty expression"),
                format!("write `{{{name}}}` to take any segment"),
            ))
        }
        _ => Ok(()),
    }
}

fn check_host(host: &str, path: &str) -> Result<(), PatternError> {
    let refuse = |problem, fix: &str| Err(PatternError::new(problem, fix));
    if host.ends_with(':') && path.starts_with("//") {
        return refuse(
            format!("the route starts with the scheme `{host}//`"),
            "leave it out, as in `example.com/*`",
        );
    }
    if host::without_port(host.as_bytes()).len() < host.len() {
        return refuse(
            format!("the host `{host}` has a port"),
            "leave it out: a host matches on every port",
        );
    }
    if host.split(',').all(|name| Methods::named(name).is_some()) && host == host.to_uppercase() {
        return refuse(format!("no space follows `{host}`"), &format!("write `{host} {path}`"));
    }
    let in_brackets = host.strip_prefix('[').and_then(|h| h.strip_suffix(']'));
    let in_name = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '.' | '_');
    if in_brackets.is_some_and(|ip| ip.parse::<Ipv6Addr>().is_ok()) || host.chars().all(in_name) {
        return Ok(());
    }
    let fix = if host.contains(['*', '{']) {
        "name each host in its own route, or leave the host out to take all"
    } else if !host.is_ascii() {
        "write it as clients send it, in its `xn--` form"
    } else {
        "write a name such as `shop.example.com`, or an address such as `[::1]`"
    };
    refuse(format!("`{host}` is not a host name"), fix)
}

fn push_segment(lowered: &mut Lowered, segment: &[Token]) -> Result<Specificity, PatternError> {
    lowered.text.push(b'/');
    match segment {
        [] => Ok(Specificity::Literal),
        [Token::Literal(literal)] => {
            push_literal(lowered, literal)?;
            Ok(Specificity::Literal)
        }
        [Token::Variable(variable)] => {
            let expression = variable.expression.as_deref();
            if expression.is_some_and(|e| e.prefix.contains(&b'/') || e.suffix.contains(&b'/')) {
                return Err(PatternError::new(
                    format!("the expression of `{}` needs a `/`", variable.name),
                    "a variable is one segment: write one for each, or end the route with `/*`",
                ));
            }
            lowered.push_variable(None, expression, Reach::Segment)?;
            Ok(expression.map_or(Specificity::Variable, |_| Specificity::Constrained))
        }
        _ => Err(PatternError::new(
            "a variable shares its segment with other text",
            r"move the text into the variable's expression, as in `{file:.+\.json}`",
        )),
    }
}

fn push_literal(lowered: &mut Lowered, literal: &str) -> Result<(), PatternError> {
    let refuse = |fix: &str| {
        let problem = format!("`{literal}` is not a path segment");
        Err(PatternError::new(problem, fix))
    };
    if let Some(name) = literal.strip_prefix(':').filter(|name| !name.is_empty()) {
        return refuse(&format!(
            "write a variable as `{{{name}}}`, or the text itself as `{{text:{literal}}}`"
        ));
    }
    for character in literal.chars() {
        match character {
            '*' => {
                return refuse(
                    "`*` stands alone at the end, as in `/api/*`; `{name}` takes one segment",
                );
            }
            '?' | '#' => {
                return refuse("routes match the path only: leave out `?` or `#` and what follows");
            }
            '}' => return refuse("open the variable too, as in `{name}`"),
            ' ' => return refuse("write a space as `%20`"),
            _ if character.is_control() => return refuse("remove the control character"),
            _ => {}
        }
    }
    match normalize(format!("/{literal}").as_bytes(), &mut Vec::new()) {
        Ok(normal) => lowered.text.extend(&normal[1..]),
        Err(BadPath::DotSegment) => return refuse("remove it: requests with dot segments get 400"),
        Err(BadPath::BadEscape) => return refuse("write a percent sign as `%25`"),
    }
    Ok(())
}
