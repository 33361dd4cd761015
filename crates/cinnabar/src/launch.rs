//! Flags resolved once into a checked [`Launch`].

use std::path::{Path, PathBuf};

use cinnabar_config::{Inline, Layer, Role};
use cinnabar_os::file;
use cinnabar_protocol::{Kind, Mode, rpc::RpcError};
use cinnabar_runner::{Launch, Limits, Refusal, Shape, Start};
use cinnabar_session::Rule;

use crate::args::Options;

const MAX_FILE_BYTES: u64 = 1024 * 1024;

/// A schema that is no JSON Schema comes back apart, since `run` and `runner` refuse it differently.
pub fn resolve(args: Options, move_here: bool) -> Result<(Launch, Option<RpcError>), Refusal> {
    let start = match args.resume {
        Some(name) => Start::Named(name),
        None if args.continue_latest => Start::Continue,
        None if args.resume_latest => Start::Latest,
        None => Start::New,
    };
    let conflicts = [
        (
            args.session_id.is_some() && start != Start::New && !args.fork,
            "--session-id names a new session, so add --fork or leave it out",
        ),
        (
            args.sovereign && args.mode.is_some_and(|mode| mode != Mode::Sovereign),
            "--sovereign and --mode disagree; give one of them",
        ),
    ];
    if let Some((_, message)) = conflicts.into_iter().find(|(applies, _)| *applies) {
        return Err(Refusal::usage(message));
    }
    let additions: Vec<String> =
        args.brief_add.into_iter().chain(args.brief_add_file.as_deref().map(read).transpose()?).collect();
    let layers = args
        .config_layers
        .map(|list| split(&[list]).iter().map(|name| name.parse()).collect::<Result<Vec<Layer>, _>>());
    let schema = args.schema.map(|value| inline(value, "--schema")).transpose()?;
    let shape = schema.map(|schema| match serde_json::from_str(&schema.text) {
        Ok(schema) => Shape::new(schema),
        Err(error) => Err(RpcError::invalid(vec!["schema".to_owned()], error.to_string())),
    });
    let (shape, bad_schema) = shape.transpose().map_or_else(|error| (None, Some(error)), |shape| (shape, None));
    let roles = args.agent_defs.map(|value| inline(value, "--agent-defs")).transpose()?;
    roles.as_ref().map(Role::inline).transpose().map_err(Refusal::usage)?;
    let launch = Launch {
        agent: args.agent,
        roles,
        kind: Kind::Headless,
        keep_saved: false,
        is_worker: false,
        is_scheduled: false,
        heritage: None,
        worktree: args.worktree,
        replay_to: args.replay_to,
        replay_before: None,
        fork_into: None,
        restore_files: args.restore_files,
        shape,
        allow_sovereign: args.allow_sovereign || args.sovereign || args.mode == Some(Mode::Sovereign),
        servers: args.mcp.into_iter().map(|value| inline(value, "--mcp")).collect::<Result<_, _>>()?,
        only_these_servers: args.only_mcp,
        start,
        fork: args.fork,
        session_id: args.session_id,
        title: args.title.filter(|title| !title.trim().is_empty()),
        ephemeral: args.ephemeral,
        move_here,
        model: args.model,
        backup_model: args.backup_model,
        effort: args.effort,
        reasoning: args.reasoning_mode,
        previews: split(&args.provider_preview),
        mode: if args.sovereign { Some(Mode::Sovereign) } else { args.mode },
        allow: rules(&args.allowed_tools, "--allowed-tools")?,
        deny: rules(&args.block_tools, "--block-tools")?,
        toolset: args.toolset.as_deref().map(split),
        lean: args.lean,
        brief: args.brief.or(args.brief_file.as_deref().map(read).transpose()?),
        brief_addition: (!additions.is_empty()).then(|| additions.join("\n\n")),
        layers: layers
            .transpose()
            .map_err(|why| Refusal::usage(format!("--config-layers: {why}")))?
            .unwrap_or(Layer::ALL.to_vec()),
        settings: args.config.map(|value| inline(value, "--config")).transpose()?,
        extensions: args.extension.iter().map(|path| folder(path)).collect::<Result<_, _>>()?,
        commands: !args.no_commands,
        limits: Limits { steps: args.max_turns, budget_usd: args.budget, time: args.max_time },
    };
    Ok((launch, bad_schema))
}

pub fn folder(path: &Path) -> Result<PathBuf, Refusal> {
    // The dot makes a file an error.
    path.join(".")
        .canonicalize()
        .map_err(|error| Refusal::usage(format!("cannot use the folder {}: {error}", path.display())))
}

/// The user named this file, so it may be a pipe, as `<(…)` makes.
fn read(path: &Path) -> Result<String, Refusal> {
    let bytes = std::fs::File::open(path).and_then(|source| file::read_capped(source, MAX_FILE_BYTES));
    bytes
        .map(|bytes| file::decode(&bytes))
        .map_err(|error| Refusal::usage(format!("cannot read {}: {error}", path.display())))
}

fn inline(value: String, flag: &str) -> Result<Inline, Refusal> {
    if value.trim_start().starts_with('{') {
        return Ok(Inline { source: flag.to_owned(), text: value });
    }
    let path = std::path::absolute(&value).map_err(Refusal::usage)?;
    Ok(Inline { text: read(&path)?, source: path.display().to_string() })
}

fn rules(words: &[String], flag: &str) -> Result<Vec<Rule>, Refusal> {
    let parse = |text: &String| {
        Rule::parse(text, flag)
            .map_err(|why| Refusal::usage(format!("{flag}: {why} (put -- before a prompt that follows)")))
    };
    split(words).iter().map(parse).collect()
}

fn split(words: &[String]) -> Vec<String> {
    words.iter().flat_map(|word| Rule::split(word)).map(str::to_owned).collect()
}
