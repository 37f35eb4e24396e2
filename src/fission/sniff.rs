//! Names the type of a body that has none, by the WHATWG's sniffing rules, as Go's server does.
//! The router also sends `nosniff`, so without this a browser would not show such a reply.

const SNIFFED_BYTES: usize = 512;

const HTML_TAGS: [&str; 17] = [
    "!DOCTYPE HTML",
    "HTML",
    "HEAD",
    "SCRIPT",
    "IFRAME",
    "H1",
    "DIV",
    "FONT",
    "TABLE",
    "A",
    "STYLE",
    "TITLE",
    "B",
    "BODY",
    "BR",
    "P",
    "!--",
];

/// In a signature, `?` stands for any byte.
const SIGNATURES: [(&[u8], &str); 28] = [
    (b"%PDF-", "application/pdf"),
    (b"%!PS-Adobe-", "application/postscript"),
    (b"\xfe\xff??", "text/plain; charset=utf-16be"),
    (b"\xff\xfe??", "text/plain; charset=utf-16le"),
    (b"\xef\xbb\xbf?", "text/plain; charset=utf-8"),
    (b"\0\0\x01\0", "image/x-icon"),
    (b"\0\0\x02\0", "image/x-icon"),
    (b"BM", "image/bmp"),
    (b"GIF87a", "image/gif"),
    (b"GIF89a", "image/gif"),
    (b"RIFF????WEBPVP", "image/webp"),
    (b"\x89PNG\r\n\x1a\n", "image/png"),
    (b"\xff\xd8\xff", "image/jpeg"),
    (b"FORM????AIFF", "audio/aiff"),
    (b"ID3", "audio/mpeg"),
    (b"OggS\0", "application/ogg"),
    (b"MThd\0\0\0\x06", "audio/midi"),
    (b"RIFF????AVI ", "video/avi"),
    (b"RIFF????WAVE", "audio/wave"),
    (b"\x1a\x45\xdf\xa3", "video/webm"),
    (b"\0\x01\0\0", "font/ttf"),
    (b"OTTO", "font/otf"),
    (b"wOFF", "font/woff"),
    (b"wOF2", "font/woff2"),
    (b"\x1f\x8b\x08", "application/x-gzip"),
    (b"PK\x03\x04", "application/zip"),
    (b"Rar!\x1a\x07", "application/x-rar-compressed"),
    (b"\0asm", "application/wasm"),
];

pub fn sniff(body: &[u8]) -> &'static str {
    let body = &body[..body.len().min(SNIFFED_BYTES)];
    let is_signed = |signature: &[u8]| {
        body.len() >= signature.len()
            && signature.iter().zip(body).all(|(s, b)| s == b || *s == b'?')
    };
    let is_binary = |byte: &u8| matches!(byte, 0..=8 | 0x0b | 0x0e..=0x1a | 0x1c..=0x1f);
    match body.trim_ascii_start().strip_prefix(b"<") {
        Some(tag) if HTML_TAGS.iter().any(|name| opens(tag, name)) => "text/html; charset=utf-8",
        Some(tag) if tag.starts_with(b"?xml") => "text/xml; charset=utf-8",
        _ => match SIGNATURES.iter().find(|(signature, _)| is_signed(signature)) {
            Some((_, kind)) => kind,
            None if is_mp4(body) => "video/mp4",
            None if body.iter().any(is_binary) => "application/octet-stream",
            None => "text/plain; charset=utf-8",
        },
    }
}

fn opens(tag: &[u8], name: &str) -> bool {
    tag.split_at_checked(name.len()).is_some_and(|(start, rest)| {
        start.eq_ignore_ascii_case(name.as_bytes()) && matches!(rest, [b' ' | b'>', ..])
    })
}

fn is_mp4(body: &[u8]) -> bool {
    let first_box =
        body.first_chunk().and_then(|size| body.get(4..u32::from_be_bytes(*size) as usize));
    let brands = first_box.and_then(|it| it.strip_prefix(b"ftyp")).unwrap_or_default();
    brands.chunks(4).any(|brand| brand.starts_with(b"mp4"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn common_bodies_get_the_types_that_go_gives() {
        for (body, kind) in [
            (&b"\n <!doctype html><p>"[..], "text/html; charset=utf-8"),
            (b"<pre>", "text/plain; charset=utf-8"),
            (b"{\"a\":1}", "text/plain; charset=utf-8"),
            (b"<?xml version", "text/xml; charset=utf-8"),
            (b"\x89PNG\r\n\x1a\n....", "image/png"),
            (b"\0\0\0\x14ftypisom\0\0\0\0mp41", "video/mp4"),
            (b"a\0b", "application/octet-stream"),
        ] {
            assert_eq!(sniff(body), kind);
        }
    }
}
