//! From whatever is there to a model that has been seen to load.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};
use cinnabar_config::{Layer, Loader, Places};
use cinnabar_local::{Choice, Download, Hub, Installer, Lease, Site, Source, fit};
use cinnabar_models::Catalogue;
use cinnabar_os::{Env, file, git, machine};
use cinnabar_runner::{Refusal, World};

use super::{Local, agree, meter::Meter, tell};

struct Weights {
    path: PathBuf,
    source: Option<String>,
    download: Option<(Hub, Download)>,
}

pub async fn run(args: &Local, site: &Site, world: &World) -> Result<Lease> {
    let (_alone, memory) = (site.reserve()?, machine::memory());
    // A choice that cannot be read is replaced.
    let old = site.choice().unwrap_or_default();
    let kept = old.as_ref().filter(|_| args.model.is_none());
    let server = match site.find_server().or_else(|| Some(site.ready().ok()?.server)) {
        Some(server) => Ok(server),
        None => Err(Installer::at_hand(site, &world.env)?),
    };
    let fit = fit::for_memory(memory);
    let named = args.model.as_deref().filter(|name| !name.eq_ignore_ascii_case("default"));
    let weights = match kept {
        Some(Choice { weights, source, .. }) if weights.is_file() => {
            Weights { path: weights.clone(), source: source.clone(), download: None }
        }
        _ => find(named.or(kept.and_then(|kept| kept.source.as_deref())).unwrap_or(fit.model), site, world).await?,
    };

    let steps = [server.as_ref().err().map(|installer| format!("install llama.cpp: {installer}")), weights.step(site)];
    let plan: String = steps.into_iter().flatten().map(|step| format!("\n  - {step}")).collect();
    if let Some(memory) = memory.filter(|memory| weights.size() > *memory) {
        tell(&format!("This model is larger than this machine's {} of memory, so it will crawl.", file::size(memory)));
    }
    if !plan.is_empty() {
        agree(&format!("To run a model on this machine, Cinnabar will{plan}"), args.yes, true).await?;
    }
    let server = server.or_else(|installer| installer.run(site, &without_keys(world)?))?;
    if let Some((hub, download)) = &weights.download {
        let mut meter = Meter::default();
        download.fetch(hub, &mut |phase, name, done, size| meter.show(phase, name, done, size)).await?;
    }

    let arguments = kept.filter(|_| args.arguments.is_empty()).map_or(&args.arguments, |kept| &kept.arguments).clone();
    let window = args.window.or(kept.map(|kept| kept.window)).unwrap_or(fit.window);
    adopt(Choice { server, weights: weights.path, source: weights.source, window, arguments }, old, site).await
}

async fn find(name: &str, site: &Site, world: &World) -> Result<Weights> {
    match Source::parse(name, &world.folder, world.home.user.as_deref()).map_err(Refusal::usage)? {
        Source::File(path) => Ok(Weights { path, source: None, download: None }),
        Source::Hub(remote) => {
            let hub = Hub::new(&world.env)?;
            let download = hub.find(&remote, site).await?;
            download.check_room()?;
            Ok(Weights { path: download.weights(), source: Some(remote.to_string()), download: Some((hub, download)) })
        }
    }
}

impl Weights {
    fn size(&self) -> u64 {
        let here = || fs::metadata(&self.path).map_or(0, |file| file.len());
        self.download.as_ref().map_or_else(here, |(_, download)| download.size())
    }

    fn step(&self, site: &Site) -> Option<String> {
        let (hub, download) = self.download.as_ref().filter(|(_, download)| !download.is_done())?;
        let (size, lacking) = (file::size(download.size()), file::size(download.lacking()));
        let amount = if download.lacking() < download.size() { format!("the last {lacking} of {size}") } else { size };
        Some(format!(
            "download {} ({amount}) from {} to {}",
            self.source.as_ref()?,
            hub.host(),
            site.folder().display()
        ))
    }
}

/// A package manager needs the user's proxy and mirrors, and its packages' scripts need no keys.
fn without_keys(world: &World) -> Result<Env> {
    let (home, folder, mut env) = (&world.home, &world.folder, world.env.clone());
    let mut loader = Loader::new(Places { home, project: git::project_root(folder), folder, extensions: &[] });
    let (settings, _) = loader.settings(&Layer::ALL, &env, None)?;
    cinnabar_runner::keys::withdraw(
        &Catalogue::new(&env, &settings.compat_provider, &settings.models.specs),
        home,
        &mut env,
    );
    env.remove(Hub::TOKEN_VARIABLE);
    Ok(env)
}

/// Saves the choice and loads it. If it does not load, the old one stands.
async fn adopt(choice: Choice, old: Option<Choice>, site: &Site) -> Result<Lease> {
    let name = choice.name();
    if old.as_ref() != Some(&choice) {
        site.save(Some(&choice))?;
        site.stop().await?;
    }
    tell(&format!("Loading {name}…"));
    let lease = site.lease().await;
    match &lease {
        Ok(lease) => site.save(Some(&Choice { window: lease.serving.window, ..choice }))?,
        Err(_) => site.save(old.as_ref())?,
    }
    let lease = lease.with_context(|| {
        format!("{name} does not load, and may need a newer llama.cpp, or a smaller --window or model")
    })?;
    if !lease.serving.calls_tools {
        tell("Its chat template has no place for tools, so it can talk, but cannot read or change files.");
    }
    tell(&format!("{name} is ready, with a window of {} tokens. Use it with --model local.", lease.serving.window));
    Ok(lease)
}
