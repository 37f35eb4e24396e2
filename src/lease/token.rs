//! Tokens: a lease's id, a dot, and 128 random bits in hexadecimal.
//!
//! A secret that long needs no slow hash, so checking one costs a single block of SHA-256. Digests
//! are compared in plain time, since learning one reveals nothing of its secret.

use std::time::Duration;

use crate::model::{Digest, LeaseId, Partition, is_lower_hex};

const SECRET_DIGITS: usize = 32;
pub const LENGTH: usize = LeaseId::DIGITS + 1 + SECRET_DIGITS;
/// Serial numbers count microseconds from 2026, and last for 142 years.
const SERIAL_EPOCH: Duration = Duration::from_secs(1_767_225_600);

/// A new token, on its way to the client. It has no `Debug`, so that it cannot slip into a log.
pub struct Token(String);

impl Token {
    pub fn new(id: LeaseId, random: [u8; SECRET_DIGITS / 2]) -> Self {
        Self(format!("{id}.{:032x}", u128::from_le_bytes(random)))
    }

    pub fn digest(&self) -> Digest {
        digest(self.0.as_bytes())
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }
}

/// What a well-formed token claims. It holds no secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Claim {
    pub id: LeaseId,
    pub digest: Digest,
}

impl Claim {
    #[inline]
    pub fn parse(token: &[u8]) -> Option<Self> {
        let (id, rest) = token.split_at_checked(LeaseId::DIGITS)?;
        let (id, secret) = (LeaseId::parse(id)?, rest.strip_prefix(b".")?);
        let is_whole = secret.len() == SECRET_DIGITS && is_lower_hex(secret);
        is_whole.then(|| Self { id, digest: digest(token) })
    }
}

#[inline]
pub fn digest(secret: &[u8]) -> Digest {
    let mut half = [0; 16];
    half.copy_from_slice(&ring::digest::digest(&ring::digest::SHA256, secret).as_ref()[..16]);
    Digest(half)
}

/// Cuts the secret, or what there is of it, from anything in `text` that looks like a token.
pub fn redact(text: &[u8]) -> Vec<u8> {
    let (mut kept, mut rest) = (Vec::with_capacity(text.len()), text);
    while let Some((&byte, after)) = rest.split_first() {
        let follows_id =
            || kept.last_chunk::<{ LeaseId::DIGITS }>().is_some_and(|id| is_lower_hex(id));
        let hidden = match byte == b'.' && follows_id() {
            true => after.iter().take_while(|it| it.is_ascii_hexdigit()).count(),
            false => 0,
        };
        kept.push(byte);
        rest = &after[hidden..];
    }
    kept
}

/// Makes the ids of one shard.
#[derive(Debug, Default)]
pub struct Mint {
    partitions: Vec<Partition>,
    last_serial: u64,
    turn: usize,
}

impl Mint {
    /// New leases may go to these partitions too.
    pub fn add(&mut self, partitions: impl IntoIterator<Item = Partition>) {
        self.partitions.extend(partitions);
    }

    /// New leases go to this partition alone.
    pub fn confine_to(&mut self, partition: Option<Partition>) {
        self.partitions = partition.into_iter().collect();
    }

    /// Makes every later id higher than this one, even if the clock has been set back.
    pub fn pass(&mut self, id: LeaseId) {
        self.last_serial = self.last_serial.max(id.serial());
    }

    /// `None` without a partition.
    pub fn issue(&mut self, since_unix_epoch: Duration) -> Option<LeaseId> {
        self.turn = (self.turn + 1).checked_rem(self.partitions.len())?;
        let micros = since_unix_epoch.saturating_sub(SERIAL_EPOCH).as_micros() as u64;
        self.last_serial = micros.max(self.last_serial + 1);
        Some(LeaseId::new(self.last_serial, self.partitions[self.turn]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: LeaseId = LeaseId(0x0123_4567_89ab_cdef);

    #[test]
    fn a_token_claims_its_lease_and_any_edit_breaks_the_claim() {
        let token = Token::new(ID, [7; 16]);
        let text = token.reveal().as_bytes();
        let claim = Claim { id: ID, digest: token.digest() };
        assert_eq!(Claim::parse(text), Some(claim));
        for place in 0..text.len() {
            assert_eq!(Claim::parse(&text[..place]), None);
            for byte in (0..=255).filter(|byte| *byte != text[place]) {
                let mut edited = text.to_vec();
                edited[place] = byte;
                assert!(Claim::parse(&edited).is_none_or(|it| it.digest != claim.digest));
            }
        }
    }

    #[test]
    fn redaction_keeps_the_id_and_drops_even_half_a_secret() {
        let token = Token::new(ID, [0xab; 16]);
        let line = format!("GET /a.be/{}/x/{}", token.reveal(), &token.reveal()[..30]);
        let expected = "GET /a.be/0123456789abcdef./x/0123456789abcdef.";
        assert_eq!(redact(line.as_bytes()), expected.as_bytes());
    }

    #[test]
    fn ids_rise_when_the_clock_falls_and_name_their_partition() {
        let mut mint = Mint::default();
        assert_eq!(mint.issue(SERIAL_EPOCH), None);
        let partition = Partition::all().last().unwrap();
        mint.add([partition]);
        mint.pass(ID);
        let (first, second) = (mint.issue(Duration::ZERO), mint.issue(Duration::ZERO));
        assert!(Some(ID) < first && first < second);
        assert_eq!(second.unwrap().partition(), partition);
    }
}
