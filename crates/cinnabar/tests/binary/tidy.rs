//! Rules about the repository itself.

use std::{fs, path::Path};

pub const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// Each crate may depend only on those in earlier rows.
const LAYERS: [&[&str]; 6] = [
    &["protocol", "os", "script", "testkit"],
    &["session", "link", "local", "pager", "composer"],
    &["checkpoints", "config", "gateway", "mcp", "memory", "models", "postgres", "store", "tools"],
    &["import", "runner", "tui"],
    &["acp", "daemon"],
    &["cinnabar"],
];

fn read(path: &str) -> String {
    fs::read_to_string(Path::new(ROOT).join(path)).unwrap()
}

fn sources(folder: &Path, visit: &mut impl FnMut(&Path, &str)) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            sources(&path, visit);
        } else if !path.ends_with("tests.rs") {
            visit(&path, &fs::read_to_string(&path).unwrap());
        }
    }
}

fn crates() -> Vec<String> {
    fs::read_dir(Path::new(ROOT).join("crates"))
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect()
}

#[test]
fn dependencies_point_down() {
    let layer = |name: &str| {
        LAYERS.iter().position(|layer| layer.contains(&name)).unwrap_or_else(|| panic!("{name} has no layer"))
    };
    for name in crates() {
        let manifest = read(&format!("crates/{name}/Cargo.toml"));
        let shipped = manifest.split("[dev-dependencies]").next().unwrap();
        for used in shipped.lines().filter_map(|line| line.strip_prefix("cinnabar-")?.split('.').next()) {
            assert!(
                layer(used) < layer(&name) && used != "testkit" && (&name[..], used) != ("session", "os"),
                "{name} uses {used}"
            );
        }
    }
}

#[test]
fn only_os_knows_unix_and_the_core_does_no_io() {
    for name in crates() {
        let forbidden: &[&str] = match &name[..] {
            "os" => &[],
            "protocol" | "session" => &["fs::", "io::", "net::", "process::", "env::", "Time::now", "tokio"],
            _ => &["os::unix", "rustix"],
        };
        sources(&Path::new(ROOT).join("crates").join(&name).join("src"), &mut |path, text| {
            assert_eq!(forbidden.iter().find(|word| text.contains(*word)), None, "{}", path.display());
        });
    }
}
