//! How a provider's credential stands. Nothing here is secret.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credential {
    /// As in `provider/id`.
    pub provider: String,
    /// Its name for people.
    pub label: String,
    /// Where the credential in use comes from, if there is one: a variable's name, `stored key`, `signed in` and so on.
    pub source: Option<String>,
    /// When its access token is next renewed, in Unix milliseconds.
    pub expires_at: Option<i64>,
    pub problem: Option<Problem>,
    /// There is something for `cinnabar logout` to remove.
    pub is_stored: bool,
    pub takes_key: bool,
    pub can_sign_in: bool,
    /// `provider/id`.
    pub default_model: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Problem {
    /// Such as `ChatGPT sign-in expired`.
    pub what: String,
    pub fix: String,
}

impl Credential {
    pub fn is_ready(&self) -> bool {
        self.source.is_some() && self.problem.is_none()
    }

    /// Its problem, or else its source.
    pub fn standing(&self) -> &str {
        self.problem.as_ref().map(|problem| &problem.what[..]).or(self.source.as_deref()).unwrap_or("not set")
    }
}
