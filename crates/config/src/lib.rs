//! What people configure: settings, instructions and skills, and which of a repository's own they have approved.

mod hooks;
mod instructions;
mod jsonc;
mod key;
mod layers;
mod matter;
mod mcp;
mod places;
pub mod projects;
mod roles;
mod settings;
mod shape;
mod skills;
#[cfg(test)]
mod tests;
mod trust;
mod workflows;

pub use hooks::{Event, Hook, Hooks};
pub use instructions::Instructions;
pub use key::{Key, set_user_setting, user_settings};
pub use layers::{Inline, Layer, Layers, Rules};
pub use mcp::Scope;
pub use places::Places;
pub use roles::{Role, RoleMemory};
pub use settings::{Crew, EngineSettings, Notify, SCHEMA, Settings};
pub use skills::Skill;
pub use trust::{Claim, Trust};

/// Reads a project's configuration, and gathers what the user should hear about it.
pub struct Loader<'a> {
    places: Places<'a>,
    pub trust: Trust,
    pub warnings: Vec<String>,
}

impl<'a> Loader<'a> {
    pub fn new(places: Places<'a>) -> Self {
        Self { trust: Trust::of(places.home, places.project), places, warnings: Vec::new() }
    }
}
