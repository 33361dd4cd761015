//! Files that hold secrets. Reading one asks, unless an allow rule names it.

use std::{io::Read, path::Path};

use cinnabar_os::{file, path};
use cinnabar_protocol::Mode;

use super::{Guard, Verdict, Zones, path_grant};
use crate::{Access, sandbox::Veil};

/// The keys in these are other people's test data.
pub const NOT_THE_USERS: [&str; 3] = [".git", "node_modules", "site-packages"];
pub const SECRET_NAMES: [&str; 6] = [".dev.vars", ".envrc", ".git-credentials", ".netrc", ".pgpass", ".pypirc"];
const EXTENSIONS: [&str; 7] = ["env", "jks", "key", "keystore", "p12", "pfx", "ppk"];
const SSH_KEYS: [&str; 4] = ["id_dsa", "id_ecdsa", "id_ed25519", "id_rsa"];
/// A part of a name that says that the file is for everyone.
const PUBLIC: [&str; 7] = ["defaults", "dist", "example", "pub", "sample", "schema", "template"];
/// Files and folders in the user's home.
pub const SECRETS_AT_HOME: [&str; 15] = [
    ".aws/credentials",
    ".aws/sso",
    ".azure",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".claude/.credentials.json",
    ".codex/auth.json",
    ".config/gcloud",
    ".config/gh/hosts.yml",
    ".docker/config.json",
    ".gnupg",
    ".kube/config",
    ".npmrc",
    ".password-store",
    ".ssh",
];
/// A key may follow a chain of certificates.
const SNIFFED_BYTES: u64 = 64 * 1024;

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().to_lowercase()
}

fn is_public(name: &str) -> bool {
    name.split(['.', '-', '_']).any(|part| PUBLIC.contains(&part))
}

pub(super) fn has_secret_name(path: &Path) -> bool {
    let name = name_of(path);
    let is_secret = SECRET_NAMES.contains(&&name[..])
        || [".env.", ".env-", ".env_"].iter().chain(&SSH_KEYS).any(|start| name.starts_with(start))
        || name.rsplit_once('.').is_some_and(|(_, extension)| EXTENSIONS.contains(&extension));
    is_secret && !is_public(&name)
}

/// A `.pem` file is as often a certificate, so it is told by what it holds, as is a name like `deploy_key`.
fn may_be_private_key(path: &Path) -> bool {
    let name = name_of(path);
    name.ends_with(".pem") || (name.contains("key") && !name.contains('.'))
}

/// By its name alone.
pub fn may_hold_secrets(path: &Path) -> bool {
    has_secret_name(path) || may_be_private_key(path)
}

pub fn holds_secrets(path: &Path) -> bool {
    has_secret_name(path) || holds_private_key(path)
}

fn holds_private_key(path: &Path) -> bool {
    let mut start = Vec::new();
    may_be_private_key(path)
        && file::open_regular(path).and_then(|file| file.take(SNIFFED_BYTES).read_to_end(&mut start)).is_ok()
        && memchr::memmem::find(&start, b"PRIVATE KEY-----").is_some()
}

impl Zones {
    /// Whether the file at exactly this path holds secrets.
    fn is_secret(&self, path: &Path) -> bool {
        let at_home = self.home.as_deref().and_then(|home| path.strip_prefix(home).ok());
        let is_kept_at_home = at_home.is_some_and(|below| {
            SECRETS_AT_HOME.iter().any(|place| below.starts_with(place))
                && !is_public(&name_of(path))
                && ![".ssh/config", ".ssh/known_hosts"].iter().any(|open| below == Path::new(open))
        });
        is_kept_at_home
            || self.credentials.iter().any(|own| path.starts_with(own))
            || (path.starts_with("/proc") && path.ends_with("environ"))
            || holds_secrets(path)
    }

    /// Whether `typed` is a secret file in the project or its main checkout.
    pub(crate) fn has_secret_file(&self, typed: &Path) -> bool {
        let path = path::tidy(typed);
        self.checkout.iter().chain([&self.project]).any(|root| path.starts_with(root))
            && path.is_file()
            && holds_secrets(&path)
    }
}

impl Guard {
    /// Whether the file at `path`, which has its links resolved, may not be read without an ask.
    pub(crate) fn keeps_secret(&self, path: &Path) -> bool {
        self.mode != Mode::Sovereign && self.zones.is_secret(path) && !self.allows(|rule| rule.names_file(path))
    }

    /// What a command or a server's tool is kept from, since it can open files that its call does not name.
    pub(crate) fn veil(&self, access: &Access) -> Veil {
        let is_guarded = self.mode != Mode::Sovereign && matches!(access, Access::Shell { .. } | Access::Server { .. });
        let Some(sandbox) = self.zones.sandbox.as_ref().filter(|_| is_guarded) else { return Veil::default() };
        let mut files = sandbox.secret_files(&self.zones);
        files.retain(|file| !self.allows(|rule| rule.names_file(&file.path)));
        let (granted, hides) = match access {
            Access::Shell { command, folder, more } if !files.is_empty() => {
                let (named, opens_files) = self.secrets_named(command, folder);
                ([&named[..], &more.read].concat(), opens_files)
            }
            _ => (Vec::new(), false),
        };
        let granted = Vec::from_iter(granted.iter().map(|typed| path::resolve(typed)));
        files.retain(|file| !granted.contains(&file.path));
        Veil::over(files, hides)
    }

    /// The verdict on reading a file, as far as its secrets go. Either end of a link can show that it has some.
    pub(super) fn secret(&self, typed: &Path) -> Verdict {
        // A folder named `.env` is a Python environment.
        if self.mode == Mode::Sovereign || !typed.is_file() {
            return Verdict::Allow;
        }
        let target = path::resolve(typed);
        let is_secret = self.keeps_secret(&target)
            || (self.keeps_secret(&path::tidy(typed)) && !self.allows(|rule| rule.names_file(&target)));
        if !is_secret {
            return Verdict::Allow;
        }
        let name = target.strip_prefix(&self.zones.project).unwrap_or(&target).display();
        Verdict::ask(format!("{name} may hold secrets, which the model would see"), path_grant("Read", &target))
    }
}
