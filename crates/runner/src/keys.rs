//! Cinnabar's own secrets, which no log, child process or model is to get.

use cinnabar_link::tokens;
use cinnabar_models::Catalogue;
use cinnabar_os::{Env, Home};
use cinnabar_session::Secrets;

/// Carries, a line each, those of a database that the user has named and that this process does not use.
pub const SPARE_VARIABLE: &str = "CINNABAR_SPARE_CREDENTIALS";

/// The providers' keys, the database's password and the remote tokens. `env` loses every variable that holds one.
pub fn withdraw(catalogue: &Catalogue, home: &Home, env: &mut Env) -> Secrets {
    let secrets = catalogue.withdraw_keys(env);
    home.secrets().iter().for_each(|secret| secrets.add(secret));
    env.get(SPARE_VARIABLE).into_iter().flat_map(str::lines).for_each(|secret| secrets.add(secret));
    tokens::all(home).iter().for_each(|(_, token)| secrets.add(token));
    env.behaviour(tokens::BEHAVIOUR).iter().for_each(|(_, token)| secrets.add(token));
    env.remove_values(|value| secrets.are_in(value));
    secrets
}
