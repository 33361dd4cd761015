//! `cinnabar acp`: an editor's sessions, served on standard input and output.

use std::sync::Arc;

use cinnabar_acp::Host;
use cinnabar_os::{build, socket::Sockets};
use cinnabar_runner::{Refusal, Start, World};
use tokio_util::sync::CancellationToken;

use crate::{
    args::Options,
    console::{self, Output},
    launch,
    signals::Stopper,
};

pub async fn run(options: Options, world: &World) -> Result<u8, Refusal> {
    if options.schema.is_some() {
        return Err(Refusal::usage("--schema is for `cinnabar run` and `cinnabar runner`"));
    }
    let (launch, _) = launch::resolve(options, false)?;
    if launch.start != Start::New || launch.session_id.is_some() || launch.title.is_some() {
        return Err(Refusal::usage("the editor chooses its sessions, so leave out the flags that name one"));
    }
    let sockets = Sockets::open(&world.home, &world.env).map_err(Refusal::load)?;
    let host = Host::new(sockets, build::installed(&world.env).map_err(Refusal::load)?, world.env.clone(), launch);
    let stopper = Stopper::listen().map_err(Refusal::load)?;
    let output = Arc::new(Output::start(stopper.halt.clone(), None).map_err(Refusal::load)?);
    let lines = console::lines(CancellationToken::new()).map_err(Refusal::load)?;
    stopper.halt.run_until_cancelled(cinnabar_acp::serve(host, Arc::clone(&output) as _, lines)).await;
    // An editor that has stopped reading is not waited for.
    stopper.halt.cancel();
    stopper.leave(output.flushed(), Ok(0)).await
}
