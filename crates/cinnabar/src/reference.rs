//! Writes `docs/reference.md` from the tables that the product itself runs on.

use cinnabar_protocol::command::{COMMANDS, Place};
use clap::{Arg, Command, CommandFactory};
use serde_json::Value;

use crate::args::Cli;

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/reference.md");
const OPENING: &str = "# Reference

Every flag, slash command, setting and tool. This page is generated from the code. The pages on the
[command line](command-line.md), [commands](commands.md), [settings](settings.md) and [tools](tools.md) say more.
";

fn table<const N: usize>(head: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let line = |cells: [String; N]| {
        format!("| {} |\n", cells.map(|cell| cell.replace('|', "\\|").replace('\n', " ")).join(" | "))
    };
    let rows: String = rows.into_iter().map(line).collect();
    if rows.is_empty() { rows } else { format!("\n{}|{}\n{rows}", line(head.map(str::to_owned)), "---|".repeat(N)) }
}

fn flag(arg: &Arg) -> [String; 2] {
    let long = arg.get_long_and_visible_aliases().unwrap_or_default().into_iter().skip(1);
    let others =
        arg.get_short().map(|short| format!("-{short}")).into_iter().chain(long.map(|long| format!("--{long}")));
    let names = Vec::from_iter([arg.to_string()].into_iter().chain(others).map(|name| format!("`{name}`")));
    let choices = Vec::from_iter(arg.get_possible_values().iter().map(|value| format!("`{}`", value.get_name())));
    let choices = if choices.is_empty() { String::new() } else { format!(" ({})", choices.join(", ")) };
    [names.join(", "), format!("{}{choices}", arg.get_help().expect("every argument has help"))]
}

/// `shared` holds the flags that an earlier part has listed for every session.
fn flags(command: &Command, shared: &[[String; 2]]) -> String {
    let is_own = |arg: &&Arg| !arg.is_hide_set() && !arg.is_global_set() && arg.get_id() != "help";
    let (known, own): (Vec<_>, Vec<_>) =
        command.get_arguments().filter(is_own).map(flag).partition(|row| shared.contains(row));
    let (also, own) = match known.len() > shared.len() / 2 {
        true => (" It also takes a session's flags.", own),
        false => ("", [own, known].concat()),
    };
    let (name, about) = (command.get_bin_name().unwrap_or(command.get_name()), command.get_about().unwrap());
    let below: String = command.get_subcommands().map(|subcommand| flags(subcommand, shared)).collect();
    format!("\n### {name}\n\n{about}.{also}\n{}{below}", table(["Argument", "Meaning"], own))
}

fn settings(key: &str, schema: &Value, rows: &mut Vec<[String; 3]>) {
    let named = schema["properties"].as_object().into_iter().flatten().map(|(name, inner)| (&name[..], inner));
    let inner =
        Vec::from_iter(named.chain(Some(("*", &schema["additionalProperties"])).filter(|(_, any)| any.is_object())));
    let choices = Vec::from_iter(schema["enum"].as_array().into_iter().flatten().filter_map(Value::as_str));
    let choices = if choices.is_empty() { String::new() } else { format!(" One of `{}`.", choices.join("`, `")) };
    let is_bare =
        |name: &str, schema: &Value| name != "*" && schema["description"].is_null() && schema["properties"].is_null();
    let bare = Vec::from_iter(inner.iter().filter(|(name, schema)| is_bare(name, schema)).map(|(name, _)| *name));
    let choices = if bare.is_empty() { choices } else { format!(" It has `{}`.", bare.join("`, `")) };
    if let Some(meaning) = schema["description"].as_str().filter(|_| !key.is_empty()) {
        let default = schema.get("default").filter(|default| !default.is_object() && !default.is_null());
        rows.push([
            format!("`{key}`"),
            default.map(|it| format!("`{it}`")).unwrap_or_default(),
            format!("{meaning}{choices}"),
        ]);
    }
    // A provider's models are described as those of `models` are.
    for (name, schema) in inner.into_iter().filter(|_| key != "compatProvider.*.models") {
        settings(format!("{key}.{name}").trim_start_matches('.'), schema, rows);
    }
}

#[test]
fn the_reference_is_current() {
    let mut cli = Cli::command().disable_help_subcommand(true);
    cli.build();
    let session = <crate::args::Options as clap::Args>::augment_args(Command::new("")).disable_help_flag(true);
    let is_shared = |arg: &&Arg| session.get_arguments().any(|shared| shared.get_id() == arg.get_id());
    let shared = Vec::from_iter(cli.get_arguments().filter(is_shared).map(flag));
    let global = cli.get_arguments().filter(|arg| arg.is_global_set()).map(flag);
    let commands = COMMANDS.iter().map(|entry| {
        let place = if entry.place == Place::Window { "Window" } else { "Anywhere" };
        [format!("`{}`", format!("/{} {}", entry.name, entry.arguments).trim_end()), entry.summary.into(), place.into()]
    });
    let mut keys = Vec::new();
    settings("", &serde_json::from_str(cinnabar_config::SCHEMA).unwrap(), &mut keys);
    let tools = cinnabar_tools::built_in_specs().map(|tool| {
        let input = tool.schema["properties"].as_object().into_iter().flatten().map(|(name, _)| {
            let is_required = tool.schema["required"].as_array().is_some_and(|all| all.contains(&name[..].into()));
            if is_required { format!("**`{name}`**") } else { format!("`{name}`") }
        });
        [format!("`{}`", tool.name), Vec::from_iter(input).join(", ")]
    });
    let page = [
        OPENING.to_owned(),
        format!("\n## Flags\n\n### Of every command\n{}", table(["Flag", "Meaning"], global)),
        format!("\n### Of a session\n{}{}", table(["Flag", "Meaning"], shared.clone()), flags(&cli, &shared)),
        format!("\n## Slash commands\n{}", table(["Command", "What it does", "Where"], commands)),
        format!("\n## Settings\n\nA `*` is a name of your own.\n{}", table(["Key", "Default", "Meaning"], keys)),
        format!("\n## Tools\n\nRequired input is in bold.\n{}", table(["Tool", "Input"], tools)),
    ]
    .concat();
    if std::env::var_os("UPDATE_SCHEMAS").is_some() {
        std::fs::write(PATH, &page).unwrap();
    }
    assert!(page == std::fs::read_to_string(PATH).unwrap(), "it is stale; run the tests once with UPDATE_SCHEMAS=1");
}
