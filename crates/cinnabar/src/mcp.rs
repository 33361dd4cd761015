//! `cinnabar mcp`: adding, listing and removing servers, and signing in to them.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use cinnabar_config::{Layer, Loader, Places, Scope};
use cinnabar_mcp::{Hub, HubOptions, ServerState, ServerStatus};
use cinnabar_models::Catalogue;
use cinnabar_os::{git, terminal};
use cinnabar_runner::{Refusal, World};
use cinnabar_session::{Secrets, mcp::ServerSpec, text};
use clap::{Args, Subcommand, ValueEnum};
use serde_json::{Map, Value, json};

use crate::console;

#[derive(Args)]
pub struct Mcp {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Add a server, by its URL or by the command that starts it
    Add(Add),
    /// Connect to each server, and show how that went
    List,
    /// Remove a server
    Remove {
        /// The server's name
        name: String,
        /// Only from your own file, or only from the project's
        #[arg(short, long, value_enum)]
        scope: Option<ScopeFlag>,
    },
    /// Sign in to a server with OAuth
    Login {
        /// The server's name
        name: String,
    },
    /// Forget a server's sign-in
    Logout {
        /// The server's name
        name: String,
    },
}

#[derive(Args)]
struct Add {
    /// The server's name
    name: String,
    /// A URL, or a command and its arguments; put -- before a command that has flags
    #[arg(required = true, value_name = "URL|COMMAND")]
    target: Vec<String>,
    /// For you in every project, or for everyone in this one
    #[arg(short, long, value_enum, default_value = "user")]
    scope: ScopeFlag,
    /// A variable for the command
    #[arg(short, long, value_name = "NAME=VALUE")]
    env: Vec<String>,
    /// A header for each request to the URL
    #[arg(short = 'H', long, value_name = "NAME: VALUE")]
    header: Vec<String>,
    /// Implied by the target; accepted because servers' instructions often give it
    #[arg(short, long, value_parser = ["stdio", "http"])]
    transport: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum ScopeFlag {
    User,
    Project,
}

impl From<ScopeFlag> for Scope {
    fn from(flag: ScopeFlag) -> Self {
        match flag {
            ScopeFlag::User => Self::User,
            ScopeFlag::Project => Self::Project,
        }
    }
}

pub async fn run(args: Mcp, world: &World) -> Result<(), Refusal> {
    let project = git::project_root(&world.folder);
    let loader = Loader::new(Places { home: &world.home, project, folder: &world.folder, extensions: &[] });
    let mut desk = Desk { world, loader, secrets: Arc::default() };
    let done = match args.command.unwrap_or(Command::List) {
        Command::Add(add) => desk.add(&add, add.entry().map_err(Refusal::usage)?),
        Command::List => desk.list().await,
        Command::Remove { name, scope } => desk.remove(&name, scope),
        Command::Login { name } => desk.login(&name).await,
        Command::Logout { name } => desk.logout(&name).await,
    };
    done.map_err(|error| Refusal::load(desk.masked(&format!("{error:#}"))))
}

impl Add {
    fn entry(&self) -> Result<Value> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
        ensure!(!self.name.is_empty() && self.name.chars().all(is_plain), "a name may hold letters, digits, - and _");
        let (first, args) = self.target.split_first().context("give a URL or a command")?;
        let is_url = first.starts_with("http://") || first.starts_with("https://");
        let mut entry = if self.transport.as_ref().map_or(is_url, |transport| transport == "http") {
            ensure!(args.is_empty() && self.env.is_empty(), "a URL takes no arguments and no --env; use --header");
            ensure!(is_url || first.starts_with("${"), "a URL starts with http:// or https://");
            json!({ "type": "http", "url": first, "headers": pairs(&self.header, ':', "--header takes 'NAME: VALUE'")? })
        } else {
            ensure!(self.header.is_empty(), "a command takes no --header; use --env");
            json!({ "command": first, "args": args, "env": pairs(&self.env, '=', "--env takes NAME=VALUE")? })
        };
        if let Some(fields) = entry.as_object_mut() {
            fields.retain(|_, value| *value != json!([]) && *value != json!({}));
        }
        Ok(entry)
    }
}

fn pairs(words: &[String], separator: char, usage: &'static str) -> Result<Map<String, Value>> {
    let pair = |word: &String| {
        let (name, value) = word.split_once(separator).filter(|(name, _)| !name.trim().is_empty()).context(usage)?;
        Ok((name.trim().to_owned(), value.trim().into()))
    };
    words.iter().map(pair).collect()
}

struct Desk<'a> {
    world: &'a World,
    loader: Loader<'a>,
    secrets: Arc<Mutex<Secrets>>,
}

impl Desk<'_> {
    fn add(&mut self, add: &Add, entry: Value) -> Result<()> {
        let path = self.loader.add_mcp_server(add.scope.into(), &add.name, entry)?;
        self.print(&format!("Added {} to {}. `cinnabar mcp list` tries it.\n", add.name, path.display()))?;
        // For the warnings, if something keeps the new server from loading.
        self.servers().map(drop)
    }

    fn remove(&mut self, name: &str, scope: Option<ScopeFlag>) -> Result<()> {
        let mut removed = false;
        for scope in scope.map_or(vec![Scope::User, Scope::Project], |scope| vec![scope.into()]) {
            for path in self.loader.remove_mcp_server(scope, name)? {
                self.print(&format!("Removed {name} from {}.\n", path.display()))?;
                removed = true;
            }
        }
        ensure!(removed, "found no MCP server named {name} to remove; `cinnabar mcp list` shows the names");
        Ok(())
    }

    async fn list(&mut self) -> Result<()> {
        let servers = self.servers()?;
        if servers.is_empty() {
            console::say("no MCP server is loaded; `cinnabar mcp add` adds one");
            return Ok(());
        }
        let hub = self.connect(servers.clone())?;
        // Each connection has a deadline of its own.
        hub.settled(Duration::MAX).await;
        let width = servers.keys().map(|name| name.chars().count()).max().unwrap_or_default();
        let line = |status: &ServerStatus| {
            format!("{:width$}  {:5}  {}\n", status.name, servers[&status.name].transport(), describe(status))
        };
        let printed = self.print(&hub.status().iter().map(line).collect::<String>());
        hub.close().await;
        printed
    }

    async fn login(&mut self, name: &str) -> Result<()> {
        let spec = self.server(name)?;
        url(name, &spec)?;
        let hub = self.connect([(name.to_owned(), spec)].into())?;
        let signed_in = async {
            let url = hub.authenticate(name).await?;
            self.print(&format!("Open this in a browser to sign in to {name}:\n{url}\n"))?;
            hub.signed_in(name).await?;
            self.print(&format!("Signed in to {name}.\n"))
        };
        let signed_in = signed_in.await;
        hub.close().await;
        signed_in
    }

    async fn logout(&mut self, name: &str) -> Result<()> {
        let spec = self.server(name)?;
        let had_tokens = cinnabar_mcp::sign_out(&self.world.home.state, name, url(name, &spec)?).await?;
        self.print(&if had_tokens {
            format!("Signed out of {name}.\n")
        } else {
            format!("You were not signed in to {name}.\n")
        })
    }

    fn servers(&mut self) -> Result<BTreeMap<String, ServerSpec>> {
        let servers = self.loader.mcp_servers(&self.world.env, &[], false);
        self.loader.warnings.drain(..).for_each(|warning| console::say(&warning));
        servers
    }

    fn server(&mut self, name: &str) -> Result<ServerSpec> {
        let mut servers = self.servers()?;
        let hint = text::did_you_mean(name, servers.keys().map(String::as_str));
        servers.remove(name).ok_or_else(|| anyhow!("there is no MCP server named {name}{hint}"))
    }

    /// Starts the servers as a session would, without the providers' keys.
    fn connect(&mut self, servers: BTreeMap<String, ServerSpec>) -> Result<Hub> {
        let mut env = self.world.env.clone();
        let (settings, _) = self.loader.settings(&Layer::ALL, &env, None)?;
        let catalogue = Catalogue::new(&env, &settings.compat_provider, &settings.models.specs);
        let keys = cinnabar_runner::keys::withdraw(&catalogue, &self.world.home, &mut env);
        self.secrets = Arc::new(Mutex::new(keys));
        let secrets = self.secrets.clone();
        let on_secret =
            Arc::new(move |secret: &str| secrets.lock().unwrap_or_else(PoisonError::into_inner).add(secret));
        let (folder, state) = (self.world.folder.clone(), self.world.home.state.clone());
        Ok(Hub::start(servers, HubOptions { env, folder, state, on_secret, elicitor: None }))
    }

    fn masked(&self, text: &str) -> String {
        self.secrets.lock().unwrap_or_else(PoisonError::into_inner).mask(text).into_owned()
    }

    fn print(&self, text: &str) -> Result<()> {
        Ok(console::print(&terminal::inert(&self.masked(text)))?)
    }
}

fn url<'a>(name: &str, spec: &'a ServerSpec) -> Result<&'a str> {
    let ServerSpec::Http { url, .. } = spec else { bail!("{name} is a local process, which has no sign-in") };
    Ok(url)
}

fn describe(status: &ServerStatus) -> String {
    let state = match status.state {
        ServerState::Connected => format!("connected, {}", text::count(status.tool_count, "tool")),
        ServerState::NeedsAuth => format!("needs a sign-in: run `cinnabar mcp login {}`", status.name),
        ServerState::Failed => "failed".to_owned(),
        ServerState::Pending => "connecting".to_owned(),
        ServerState::Disabled => "off".to_owned(),
    };
    status.error.iter().fold(state, |state, error| format!("{state}: {}", error.replace('\n', " ")))
}
