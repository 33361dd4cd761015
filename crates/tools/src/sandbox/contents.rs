//! The parts of a secret file that are worth masking: credentials, and not the settings beside them.

use std::{io::Read, path::Path};

use cinnabar_os::file;
use cinnabar_session::Secrets;

const READ_BYTES: u64 = 64 * 1024;
const RANDOM_CHARS: usize = 20;

pub fn values(path: &Path) -> Vec<String> {
    let mut start = Vec::new();
    match file::open_regular(path).and_then(|file| file.take(READ_BYTES).read_to_end(&mut start)) {
        Ok(_) => file::decode(&start).lines().flat_map(in_line).map(str::to_owned).collect(),
        Err(_) => Vec::new(),
    }
}

/// A short password is masked with its name, since alone it could be any word.
fn in_line(line: &str) -> Vec<&str> {
    let line = line.trim().trim_start_matches(['#', ' ']).trim_start_matches("export ");
    let line = line.split_once(" #").map_or(line, |(line, _)| line).trim_end();
    if let Some((login, _)) = line.split_once("://").and_then(|(_, rest)| rest.rsplit_once('@')) {
        return [login].into_iter().chain(login.split_once(':').map(|(_, password)| password)).collect();
    }
    if let Some((_, password)) = line.split_once("password ").filter(|_| !line.contains('=')) {
        return vec![&line[line.len() - password.len() - "password ".len()..], password];
    }
    match line.trim_end_matches('=').split_once(['=', ':']) {
        Some((name, _)) => {
            let value = line[name.len() + 1..].trim().trim_matches(['"', '\'']);
            let is_named = Secrets::is_credential(name.trim()) || name.to_lowercase().ends_with("pass");
            match value {
                "" => Vec::new(),
                _ if is_named => vec![value, line],
                // As in `.pgpass`, whose last field is the password.
                _ if line.matches(':').count() == 4 && !line.contains('=') => vec![line],
                _ => Vec::from_iter(looks_random(value).then_some(value)),
            }
        }
        None => Vec::from_iter(looks_random(line).then_some(line)),
    }
}

fn looks_random(text: &str) -> bool {
    let mut runs = text.split(|c: char| !c.is_ascii_alphanumeric() && !"+/=".contains(c));
    !text.contains("://")
        && !text.contains(' ')
        && runs.any(|run| run.len() >= RANDOM_CHARS && run.contains(char::is_numeric) && !run.starts_with('/'))
}

#[cfg(test)]
mod tests {
    use super::in_line;

    #[test]
    fn credentials_are_picked_and_settings_are_left() {
        let random = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC";
        for (line, picked) in [
            ("NODE_ENV=development", &[][..]),
            ("API_URL=https://api.example.com/v1/some/long/path/2", &[]),
            ("DATA=/var/lib/application/data/2024", &[]),
            ("API_KEY=", &[]),
            ("-----BEGIN PRIVATE KEY-----", &[]),
            ("export DB_PASS='hunter2' # mine\r", &["hunter2", "DB_PASS='hunter2'"]),
            ("# OLD_TOKEN = abc==", &["abc==", "OLD_TOKEN = abc=="]),
            ("DB=postgres://app:p@ss@db/app", &["app:p@ss", "p@ss"]),
            ("machine a login b password c", &["password c", "c"]),
            ("db:5432:*:app:word", &["db:5432:*:app:word"]),
            (&format!("SIGNER=\"{random}\""), &[random]),
            (&format!("{random}=="), &[&format!("{random}==")]),
        ] {
            assert_eq!(in_line(line), picked, "{line}");
        }
    }
}
