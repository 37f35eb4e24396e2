//! W3C trace context: the `traceparent` field, and which traces are sampled.

use crate::http1::{Fields, fill_hex, put_field};

/// The gateway's span in a trace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub trace_id: u128,
    pub id: u64,
    /// The caller's span, or zero if the trace begins here.
    pub parent: u64,
    pub is_sampled: bool,
}

/// Decides by the trace's id, so that all services with one ratio agree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sampler {
    /// Out of 2^63.
    share: u64,
    follows_parent: bool,
}

impl Sampler {
    pub fn new(ratio: f64, follows_parent: bool) -> Self {
        Self { share: (ratio * (1u64 << 63) as f64) as u64, follows_parent }
    }

    /// `span` is as it began, with its caller's flag.
    #[inline]
    pub fn samples(self, span: &Span) -> bool {
        match self.follows_parent && span.parent != 0 {
            true => span.is_sampled,
            false => span.trace_id as u64 >> 1 < self.share,
        }
    }
}

impl Span {
    /// Whether a field of the request is void once this span is written. The state of a trace
    /// means nothing in a new one.
    #[inline]
    pub fn replaces(&self, name: &str) -> bool {
        name.eq_ignore_ascii_case("traceparent")
            || (self.parent == 0 && name.eq_ignore_ascii_case("tracestate"))
    }

    /// Continues the trace that a request names, or begins one.
    #[inline]
    pub fn begin(fields: Fields, mut random: impl FnMut() -> u64) -> Self {
        // An id of zero is invalid.
        let id = random().max(1);
        match fields.first("traceparent").and_then(parse) {
            Some(caller) => Self { id, parent: caller.id, ..caller },
            None => {
                let trace_id = u128::from(random()) << 64 | u128::from(random().max(1));
                Self { trace_id, id, parent: 0, is_sampled: false }
            }
        }
    }

    /// Writes the field that makes this span the function's parent.
    #[inline]
    pub fn write(&self, out: &mut Vec<u8>) {
        let mut value = *b"00-00000000000000000000000000000000-0000000000000000-00";
        fill_hex(&mut value[3..19], (self.trace_id >> 64) as u64);
        fill_hex(&mut value[19..35], self.trace_id as u64);
        fill_hex(&mut value[36..52], self.id);
        value[54] += u8::from(self.is_sampled);
        put_field(out, "Traceparent", &value);
    }
}

fn parse(value: &[u8]) -> Option<Span> {
    let mut parts = value.split(|&byte| byte == b'-');
    let mut number = |digits: usize| {
        let is_hex = |byte: &u8| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
        let part = parts.next().filter(|part| part.len() == digits && part.iter().all(is_hex))?;
        u128::from_str_radix(str::from_utf8(part).ok()?, 16).ok()
    };
    let (version, trace_id, id, flags) = (number(2)?, number(32)?, number(16)? as u64, number(2)?);
    // Later versions may add parts.
    let is_valid =
        version != 0xff && (version > 0 || parts.next().is_none()) && trace_id > 0 && id > 0;
    is_valid.then_some(Span { trace_id, id, parent: 0, is_sampled: flags & 1 == 1 })
}

#[cfg(test)]
mod tests {
    use super::*;

    const CALLER: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

    #[test]
    fn a_span_is_written_as_it_is_read() {
        let mut out = Vec::new();
        parse(CALLER.as_bytes()).unwrap().write(&mut out);
        assert_eq!(out, format!("Traceparent: {CALLER}\r\n").as_bytes());
    }

    #[test]
    fn a_ratio_divides_the_ids_unless_a_parent_has_decided() {
        let span = |low: u64, parent, is_sampled| Span {
            trace_id: u128::MAX << 64 | u128::from(low),
            id: 1,
            parent,
            is_sampled,
        };
        let (inside, outside) = (u64::MAX / 4, u64::MAX / 4 + 1);
        let (quarter, alone) = (Sampler::new(0.25, true), Sampler::new(0.25, false));
        assert!(quarter.samples(&span(inside, 0, false)));
        assert!(!quarter.samples(&span(outside, 0, false)));
        assert!(quarter.samples(&span(outside, 7, true)));
        assert!(!quarter.samples(&span(inside, 7, false)));
        assert!(alone.samples(&span(inside, 7, false)));
        assert!(!alone.samples(&span(outside, 7, true)));
        assert!(Sampler::new(1.0, false).samples(&span(u64::MAX, 0, false)));
        assert!(!Sampler::new(0.0, false).samples(&span(0, 0, false)));
    }

    #[test]
    fn an_invalid_parent_is_ignored() {
        let zero_span = CALLER.replace("b7ad6b7169203331", "0000000000000000");
        let (upper, longer) = (CALLER.to_uppercase(), format!("{CALLER}-more"));
        for value in ["", "nonsense", &CALLER[..54], &zero_span, &upper, &longer] {
            assert_eq!(parse(value.as_bytes()), None, "{value}");
        }
        assert!(parse(longer.replacen("00", "01", 1).as_bytes()).is_some());
    }
}
