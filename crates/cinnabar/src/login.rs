//! `cinnabar login` and `cinnabar logout`.

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use cinnabar_config::{Layer, Loader, Places};
use cinnabar_link::Link;
use cinnabar_models::{Account, Catalogue, Removed};
use cinnabar_os::{Env, browser, file, git, socket::Sockets, terminal::Hidden};
use cinnabar_protocol::{credential::Credential, method::Empty, window::CredentialsChanged};
use cinnabar_runner::{Refusal, World};
use clap::Args;
use tokio::task::JoinSet;

use crate::{console, signals::Stopper};

const RUNNER_PATIENCE: Duration = Duration::from_secs(1);
const MAX_KEY_BYTES: u64 = 16 * 1024;

#[derive(Args)]
pub struct Login {
    /// anthropic, openai, chatgpt, gemini, deepseek, openrouter, or one of your own
    provider: Option<String>,
    /// Give a key, though the provider has a sign-in
    #[arg(long)]
    key: bool,
    /// Print the address to sign in at, and start no browser
    #[arg(long, conflicts_with = "key")]
    no_browser: bool,
    /// Show how each provider's credential stands
    #[arg(long, conflicts_with_all = ["provider", "key", "no_browser"])]
    list: bool,
}

#[derive(Args)]
pub struct Logout {
    /// The provider whose stored key or sign-in is to go
    provider: String,
}

fn catalogue(world: &World) -> Result<Catalogue, Refusal> {
    let World { home, folder, env, .. } = world;
    let mut loader = Loader::new(Places { home, project: git::project_root(folder), folder, extensions: &[] });
    let (settings, _) = loader.settings(&Layer::ALL, env, None).map_err(Refusal::load)?;
    Ok(Catalogue::new(env, &settings.compat_provider, &settings.models.specs))
}

pub async fn login(args: Login, world: &World) -> Result<u8, Refusal> {
    let (catalogue, stopper) = (catalogue(world)?, Stopper::listen().map_err(Refusal::load)?);
    // A signal drops the work, which leaves the terminal as it was.
    let done = stopper.halt.run_until_cancelled(add(args, &catalogue, world)).await;
    catalogue.finish_renewals().await;
    if done.is_none() {
        // The cursor is still on the question's line.
        console::print("\n").map_err(Refusal::load)?;
    }
    stopper.leave(async { Ok(()) }, done.unwrap_or(Ok(())).map(|()| 0)).await
}

async fn add(args: Login, catalogue: &Catalogue, world: &World) -> Result<(), Refusal> {
    let name = match args.provider {
        Some(name) => name,
        None if args.list => return list(&catalogue.checked_credentials(world.clock).await, false),
        None if io::stdin().is_terminal() => choose(&catalogue.checked_credentials(world.clock).await).await?,
        None => String::new(),
    };
    let account = catalogue.account(&name).map_err(Refusal::usage)?;
    let Credential { label, takes_key, can_sign_in, provider, .. } = account.credential();
    if args.key && !takes_key {
        return Err(Refusal::usage(format!("{label} takes no key; leave out --key to sign in")));
    }
    let mut env = world.env.clone();
    cinnabar_runner::keys::withdraw(catalogue, &world.home, &mut env);
    let stored = match can_sign_in && !args.key {
        true => sign_in(&account, Some(&env).filter(|_| !args.no_browser), world).await.context("the sign-in failed"),
        false => async { account.store_key(&read_key(&label).await?).await }.await,
    };
    let again = |why| anyhow!("{why:#}; nothing is stored, so run `cinnabar login {provider}` again");
    stored.map_err(again).map_err(Refusal::load)?;
    tell_sessions(world).await;
    let credential = account.credential();
    let done = match (account.outranked_by(), &credential.default_model) {
        (Some(other), _) => format!("{label}: stored, but {other} comes first and is still in use.\n"),
        (None, Some(model)) => format!("{label}: {}. Try it with: cinnabar --model {model}\n", credential.standing()),
        (None, None) => format!("{label}: {}.\n", credential.standing()),
    };
    console::print(&done).map_err(Refusal::load)
}

/// A crewmate that sits out a usage limit can go on with the new login, in whichever session it is.
async fn tell_sessions(world: &World) {
    let Ok(sockets) = Sockets::open(&world.home, &world.env) else { return };
    let tell = |id| {
        let socket = sockets.session(id);
        async move { Link::connect(&socket).await.ok()?.0.call::<CredentialsChanged>(&Empty {}).await.ok() }
    };
    let told = JoinSet::from_iter(sockets.sessions().unwrap_or_default().into_iter().map(tell)).join_all();
    if tokio::time::timeout(RUNNER_PATIENCE, told).await.is_err() {
        tracing::debug!("a runner has not answered");
    }
}

fn list(credentials: &[Credential], is_numbered: bool) -> Result<(), Refusal> {
    let width = credentials.iter().map(|credential| credential.provider.len()).max().unwrap_or(0);
    let row = |(number, credential): (usize, &Credential)| {
        let number = if is_numbered { format!("{number} ") } else { String::new() };
        let fix = credential.problem.as_ref().map(|problem| format!("; {}", problem.fix)).unwrap_or_default();
        format!("{number}{:width$}  {}{fix}\n", credential.provider, credential.standing())
    };
    console::print(&(1..).zip(credentials).map(row).collect::<String>()).map_err(Refusal::load)
}

async fn choose(credentials: &[Credential]) -> Result<String, Refusal> {
    list(credentials, true)?;
    let typed = console::question("\nWhich provider? ".to_owned()).await.unwrap_or_default();
    let numbered = typed.parse::<usize>().ok().and_then(|number| credentials.get(number.checked_sub(1)?));
    Ok(numbered.map_or(typed, |credential| credential.provider.clone()))
}

async fn read_key(label: &str) -> Result<String> {
    if io::stdin().is_terminal() {
        let _hidden = Hidden::begin()?;
        return Ok(console::question(format!("Paste your {label} key, which will not show: "))
            .await
            .unwrap_or_default());
    }
    let piped = tokio::task::spawn_blocking(|| file::read_capped(io::stdin(), MAX_KEY_BYTES)).await?;
    Ok(file::decode(&piped.context("cannot read a key from standard input")?))
}

/// With an environment, a browser is started in it.
async fn sign_in(account: &Account<'_>, env: Option<&Env>, world: &World) -> Result<()> {
    let (sign_in, label) = (account.sign_in().await?, account.credential().label);
    let lead = match env.is_some_and(|env| browser::open(&sign_in.url, env)) {
        true => format!("Continue with {label} in your browser. If it has not opened, go to:"),
        false => format!("To continue with {label}, open this in a browser:"),
    };
    console::print(&format!("{lead}\n\n{}\n\n", sign_in.url))?;
    let pasted = async {
        let mut ask =
            "A browser on another machine ends on a page that does not load.\nPaste that page's address here:";
        while let Some(line) = console::question(format!("{ask}\n")).await {
            match line.parse() {
                Ok(url) => return url,
                Err(_) => ask = "Paste the whole address, from http:// on, or press Ctrl+C to give up:",
            }
        }
        std::future::pending().await
    };
    sign_in.finish(pasted, world.clock).await
}

pub async fn logout(args: Logout, world: &World) -> Result<u8, Refusal> {
    let catalogue = catalogue(world)?;
    let account = catalogue.account(&args.provider).map_err(Refusal::usage)?;
    let (removed, label) = (account.remove().await.map_err(Refusal::load)?, account.credential().label);
    let done = match removed {
        Removed::Nothing => format!("Nothing is stored for {label}."),
        Removed::HereOnly => format!("Removed from this machine. {label} takes it until you revoke it there."),
        Removed::Revoked => format!("Signed out of {label}."),
    };
    let other = account.outranked_by().map(|other| format!(" {other} is still in use.")).unwrap_or_default();
    console::print(&format!("{done}{other}\n")).map(|()| 0).map_err(Refusal::load)
}
