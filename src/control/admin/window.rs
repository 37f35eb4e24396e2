//! The query of a listing: which entries, and which stretch of them.

use http::StatusCode;

use super::reply::Problem;

/// A request's query. Names that an endpoint does not know are ignored.
#[derive(Clone, Copy)]
pub struct Parameters<'a>(pub &'a str);

pub struct Window {
    /// In lower case.
    filter: String,
    offset: usize,
    limit: usize,
}

impl Parameters<'_> {
    pub fn text(self, name: &str) -> Option<String> {
        let mut pairs = form_urlencoded::parse(self.0.as_bytes());
        pairs.find(|pair| pair.0 == name).map(|pair| pair.1.into())
    }

    /// `expected` says what `read` takes.
    pub fn read<T>(
        self,
        name: &str,
        expected: &str,
        read: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>, Problem> {
        let refusal =
            || Problem::new(StatusCode::BAD_REQUEST, format!("`{name}` must be {expected}"));
        self.text(name).map(|text| read(&text).ok_or_else(refusal)).transpose()
    }

    pub fn count(self, name: &str) -> Result<Option<usize>, Problem> {
        self.read(name, "a whole number, 0 or more", |text| text.parse().ok())
    }

    pub fn window(self) -> Result<Window, Problem> {
        Ok(Window {
            filter: self.text("q").unwrap_or_default().trim().to_lowercase(),
            offset: self.count("offset")?.unwrap_or(0),
            limit: self.count("limit")?.unwrap_or(usize::MAX),
        })
    }
}

impl Window {
    pub fn admits(&self, text: &str) -> bool {
        self.filter.is_empty() || text.to_lowercase().contains(&self.filter)
    }

    pub fn cut<T>(&self, entries: Vec<T>) -> impl Iterator<Item = T> + use<T> {
        entries.into_iter().skip(self.offset).take(self.limit)
    }
}
