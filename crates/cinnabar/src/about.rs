//! What the binary prints about itself, for a shell, for `man` and for those who pass it on.

use std::io;

use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::Man;

use crate::{args::Cli, console};

const LICENCES: [&str; 4] = [
    include_str!("../../../LICENSE-MIT"),
    include_str!("../../../LICENSE-APACHE"),
    include_str!("../../models/data/NOTICE"),
    include_str!("../../pager/NOTICE"),
];

pub fn completions(shell: Shell) -> io::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), env!("CARGO_BIN_NAME"), &mut script);
    console::print(&String::from_utf8_lossy(&script))
}

/// One page, with a part for each subcommand.
pub fn man() -> io::Result<()> {
    let (mut page, mut command) = (Vec::new(), Cli::command().disable_help_subcommand(true));
    command.build();
    let man = Man::new(command.clone());
    for section in [Man::render_title, Man::render_name_section, Man::render_description_section] {
        section(&man, &mut page)?;
    }
    man.render_options_section(&mut page)?;
    let mut page = String::from_utf8_lossy(&page).into_owned();
    command.get_subcommands().try_for_each(|subcommand| describe(subcommand, &mut page))?;
    console::print(&page)
}

fn describe(command: &clap::Command, page: &mut String) -> io::Result<()> {
    // The flags that every command takes are listed once, at the top.
    let own = command.clone().mut_args(|arg| match arg.is_global_set() || arg.get_id() == "help" {
        true => arg.hide(true),
        false => arg,
    });
    let (man, mut part) = (Man::new(own), Vec::new());
    man.render_description_section(&mut part)?;
    man.render_options_section(&mut part)?;
    *page += &format!(".SH \"{}\"\n", command.get_bin_name().unwrap_or_default());
    page.extend(String::from_utf8_lossy(&part).split_inclusive('\n').filter(|line| !line.starts_with(".SH")));
    command.get_subcommands().try_for_each(|subcommand| describe(subcommand, page))
}

pub fn licences() -> io::Result<()> {
    console::print(&format!("Cinnabar is under either of the first two licences.\n\n{}", LICENCES.join("\n\n")))
}
